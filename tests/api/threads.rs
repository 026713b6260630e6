//! Tests of threads that share tensors and a device.

use std::{sync::mpsc, time::Duration};

use lockstride::{Backend, DType, Device, ErrorKind, Tensor};
use rayon::prelude::*;

use crate::{
    Outcome,
    common::Random,
    support::{Coo, Sample, assert_same_bits},
};

crate::tests![
    eight_threads,
    inside_par_iter,
    tensors_move_between_threads,
    writes_are_atomic,
    operands_on_each_others_device,
    writes_to_each_others_operands
];

type Job = Box<dyn Fn(usize) -> Outcome + Send + Sync>;

/// Work on shared tensors that is large enough for the CPU backend to use its own threads too.
/// The first calls race to build the compressed form.
fn shared_job(device: &Device) -> lockstride::Result<Job> {
    let mut random = Random(9);
    let one_hot = Coo::<f32>::with_rows([8, 2500, 9], &mut random, |_| 1);
    let data: Vec<_> = (0..2500 * 4).map(|_| f32::random(&mut random)).collect();
    let columns: Vec<Vec<_>> = (0..4).map(|column| data[column..].iter().step_by(4).copied().collect()).collect();
    let sums: Vec<_> = columns.iter().map(|column| one_hot.transposed().times(&column.repeat(8), 1)).collect();
    let (sparse, table) = (one_hot.upload(device)?, Tensor::from_slice(&data, [2500, 4], device)?);
    Ok(Box::new(move |turn| {
        let column = table.narrow(1, turn % 4, 1)?;
        assert_same_bits(&sparse.transpose(1, 2)?.bmm(&column.expand([8, -1, -1])?)?.to_vec()?, &sums[turn % 4], turn);
        assert_same_bits(&column.to_vec()?, &columns[turn % 4], turn);
        Ok(())
    }))
}

/// Turns a deadlock into a failure.
pub fn without_deadlock(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let (sender, done) = mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    done.recv_timeout(Duration::from_secs(600))?
}

fn eight_threads(device: &Device) -> Outcome {
    let job = shared_job(device)?;
    without_deadlock(move || {
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| (0..4).try_for_each(&job))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    })
}

fn inside_par_iter(device: &Device) -> Outcome {
    let job = shared_job(device)?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build()?;
    // Nested and finely split, so that a waiting worker would always find a job to steal.
    let inner = move |_| (0..4).into_par_iter().with_max_len(1).try_for_each(&job);
    without_deadlock(move || pool.install(|| (0..16).into_par_iter().with_max_len(1).try_for_each(inner)))
}

fn tensors_move_between_threads(device: &Device) -> Outcome {
    let source = Tensor::from_slice(&[1i64, 2, 3, 4], [2, 2], device)?;
    // The source is dropped on a new thread while the copy from it may still be queued.
    let copy = std::thread::spawn(move || source.transpose(0, 1)?.contiguous()).join().unwrap()?;
    assert_eq!(std::thread::spawn(move || copy.to_vec::<i64>()).join().unwrap()?, [1, 3, 2, 4]);
    Ok(())
}

/// Each write swaps the halves through a temporary, and `var` reads twice. Neither may be seen half done.
fn writes_are_atomic(device: &Device) -> Outcome {
    let x = Tensor::from_slice(&[[0f32; 256], [2.; 256]].concat(), 512, device)?;
    without_deadlock(move || {
        let work = || {
            (0..10).try_for_each(|_| -> Outcome {
                x.assign(x.slice(0, None, None, -1)? + 1)?;
                assert_eq!(x.var((), 0, false)?.to_vec::<f32>()?, [1.]);
                Ok(())
            })
        };
        std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(work)).into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        assert_eq!(x.amin((), false)?.to_vec::<f32>()?, [40.]);
        Ok(())
    })
}

/// Each call holds one device's lock and is handed work for another's.
fn operands_on_each_others_device(device: &Device) -> Outcome {
    let devices = [device.clone(), Device::new(Backend::Cpu)?];
    let work = |own: &Device, other: &Device| -> Outcome {
        let (x, y) = (Tensor::ones(2, DType::I32, own)?, Tensor::ones(2, DType::I32, other)?);
        let (sparse, refusal) = (x.to_sparse()?, (own != other).then_some(ErrorKind::Device));
        for _ in 0..1000 {
            assert_eq!(sparse.mul(&y * 2).err().map(|error| error.kind()), refusal);
            assert_eq!(x.repeat_interleave(&y * 2, 0).err().map(|error| error.kind()), refusal);
        }
        Ok(())
    };
    without_deadlock(move || {
        std::thread::scope(|scope| {
            let there = scope.spawn(|| work(&devices[0], &devices[1]));
            work(&devices[1], &devices[0]).and(there.join().unwrap())
        })
    })
}

/// One thread writes `x` from `y`, and the other `y` from `x`, on one device and across two.
fn writes_to_each_others_operands(device: &Device) -> Outcome {
    let len = if device.backend() == Backend::Cpu { 200_000 } else { 300 };
    for other in [device.clone(), Device::new(Backend::Cpu)?] {
        let (x, y) = (Tensor::zeros(len, DType::I32, device)?, Tensor::zeros(len, DType::I32, &other)?);
        let work = |to: &Tensor, from: &Tensor| {
            (0..20).try_for_each(|_| -> Outcome {
                to.copy_(from)?;
                to.add_(1)?;
                let values = from.to_vec::<i32>()?;
                assert!(values.iter().all(|&value| value == values[0]), "a write was seen half done");
                Ok(())
            })
        };
        without_deadlock(move || {
            std::thread::scope(|scope| {
                let there = scope.spawn(|| work(&x, &y));
                work(&y, &x).and(there.join().unwrap())
            })
        })?;
    }
    Ok(())
}
