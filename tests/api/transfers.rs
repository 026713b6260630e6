//! Tests that any layout moves between devices and host slices, and that nothing else changes.

use lockstride::{Backend, DType, Device, ErrorKind, Result, Tensor, f16};

use crate::{
    Outcome,
    errors::refused,
    support::{Coo, Sample, assert_same_bits, gather, random_values, vector},
};

crate::tests![
    every_layout_in_both_directions,
    a_write_waits_its_turn,
    refusals,
    bools_and_sparse_tensors,
    opposite_directions_at_once
];

/// Views of 96 elements. The first ten can be written to.
pub fn views(flat: &Tensor) -> Result<Vec<Tensor>> {
    let x = flat.view([4, 4, 6])?;
    Ok(vec![
        x.alias(),
        x.permute([2, 0, 1])?,
        x.slice(1, None, None, -1)?,
        x.narrow(2, 1, 3)?.transpose(0, 2)?,
        flat.narrow(0, 4, 8)?,
        flat.narrow(0, 1, 7)?,
        flat.narrow(0, 4, 3)?,
        flat.slice(0, None, None, -5)?,
        flat.select(0, 5)?,
        x.narrow(1, 2, 0)?,
        x.narrow(1, 1, 1)?.narrow(2, 0, 2)?.expand([4, 50, 2])?,
        flat.narrow(0, 3, 40)?.unfold(0, 20, 1)?,
    ])
}

fn every_layout_in_both_directions(device: &Device) -> Outcome {
    fn check<T: Sample>(from: &Device, to: &Device) -> Outcome {
        let (old, new) = (random_values::<T>(96, 1), random_values::<T>(96, 2));
        let (sources, target) = (views(&vector(&new, from)?)?, vector(&old, to)?);
        for (number, (source, view)) in sources.iter().zip(views(&target)?).enumerate() {
            let (values, moved) = (gather(&new, source), source.to_device(to)?);
            assert!(
                moved.device() == to && moved.shape() == source.shape() && moved.shares_storage(source) == (from == to)
            );
            let mut read = vec![T::default(); values.len()];
            moved.copy_to_slice(&mut read)?;
            assert_same_bits(&read, &values, source);
            if number >= 10 {
                continue;
            }
            let mut written = old.clone();
            gather(&Vec::from_iter(0..96), &view).into_iter().for_each(|at| written[at] = new[at]);
            let packed = Tensor::from_slice(&values, source.shape(), from)?;
            for write in [&|| view.copy_(source), &|| view.copy_(&packed), &|| view.copy_from_slice(&values)]
                as [&dyn Fn() -> _; 3]
            {
                write()?;
                assert_same_bits(&target.to_vec()?, &written, &view);
                target.copy_from_slice(&old)?;
            }
        }
        target.view([16, 6])?.copy_(&sources[7].narrow(0, 0, 6)?)?;
        assert_same_bits(&target.to_vec()?, &gather(&new, &sources[7])[..6].repeat(16), "broadcast");
        Ok(())
    }
    for other in Backend::ALL.iter().filter_map(|&backend| Device::new(backend).ok()) {
        check::<u8>(device, &other)?;
        check::<f16>(device, &other)?;
        check::<f64>(device, &other)?;
    }
    Ok(())
}

/// Small and large uploads take different ways, and neither may overtake work that is queued.
fn a_write_waits_its_turn(device: &Device) -> Outcome {
    for len in [4, 20_000] {
        let (x, mut sums) = (Tensor::zeros(len, DType::I32, device)?, Vec::new());
        for turn in 0..4 {
            x.copy_from_slice(&vec![turn; len])?;
            // The temporary's memory is used again by the next upload.
            sums.push(x.add(vector(&vec![10 * turn; len], device)?)?);
        }
        for (turn, sum) in (0..).zip(sums) {
            assert_eq!(sum.to_vec::<i32>()?, vec![11 * turn; len]);
        }
    }
    Ok(())
}

fn refusals(device: &Device) -> Outcome {
    let (x, cpu) = (Tensor::ones([2, 3], DType::F32, device)?, Device::new(Backend::Cpu)?);
    refused(x.copy_from_slice(&[0f32; 5]), ErrorKind::Shape, "copy_from_slice", "6 elements, and the slice 5");
    refused(x.copy_to_slice(&mut [0f64; 6]), ErrorKind::DType, "copy_to_slice", "holds f32, not f64");
    refused(
        x.expand([2, 2, 3])?.copy_from_slice(&[0f32; 12]),
        ErrorKind::Overlap,
        "copy_from_slice",
        "share an element",
    );
    refused(x.copy_(&Tensor::zeros(2, DType::F32, &cpu)?), ErrorKind::Shape, "copy_", "[2]");
    refused(x.copy_(&Tensor::zeros(3, DType::I32, &cpu)?), ErrorKind::DType, "copy_", "the source is i32");
    refused(x.item::<f32>(), ErrorKind::Shape, "item", "6 elements");
    assert_eq!(x.to_vec::<f32>()?, [1.; 6]);
    Ok(())
}

fn bools_and_sparse_tensors(device: &Device) -> Outcome {
    let cpu = Device::new(Backend::Cpu)?;
    let mut truths = [true; 3];
    vector(&[true, false, false], &cpu)?.slice(0, None, None, -1)?.to_device(device)?.copy_to_slice(&mut truths)?;
    assert_eq!(truths, [false, false, true]);

    let sparse =
        Coo { shape: [1, 2, 2], entries: vec![([0, 0, 1], 3)] }.upload(&cpu)?.transpose(1, 2)?.to_device(device)?;
    assert_eq!(sparse.matmul(&vector(&[5, 7], device)?)?.to_vec::<i32>()?, [0, 15]);
    Ok(())
}

fn opposite_directions_at_once(device: &Device) -> Outcome {
    let pair = [Tensor::ones(64, DType::I32, device)?, Tensor::zeros(64, DType::I32, &Device::new(Backend::Cpu)?)?];
    crate::threads::without_deadlock(move || {
        let [a, b] = &pair;
        std::thread::scope(|scope| {
            let threads =
                [(a, b), (b, a)].map(|(to, from)| scope.spawn(move || (0..300).try_for_each(|_| to.copy_(from))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        assert_eq!(a.to_vec::<i32>()?, b.to_vec::<i32>()?);
        Ok(())
    })
}
