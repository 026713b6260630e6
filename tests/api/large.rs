//! Tests of buffers that are larger than one binding, which is 128 MiB on lavapipe.

use lockstride::{
    Backend, DType, Device, Generator, Result, SparseTensor, Tensor,
    copies::{self, Reason},
};

use crate::{Outcome, support::assert_same_bits};

crate::tests![every_32nd_element_of_a_gibibyte, a_matrix_of_160_mb, a_batch_of_sparse_products, lookups_in_160_mb];

/// The bits of `work`'s results are the CPU's.
fn as_on_the_cpu(device: &Device, work: fn(&Device) -> Result<Vec<Vec<f32>>>) -> Outcome {
    for (number, (got, want)) in work(device)?.iter().zip(work(&Device::new(Backend::Cpu)?)?).enumerate() {
        assert_same_bits(got, &want, number);
    }
    Ok(())
}

fn every_32nd_element_of_a_gibibyte(device: &Device) -> Outcome {
    as_on_the_cpu(device, |device| {
        // SwiftShader's largest buffer is a few bytes short of 1 GiB.
        let buffer = Tensor::zeros((1 << 28) - 64, DType::F32, device)?;
        let (ours, neighbours) = (buffer.slice(0, 5, None, 32)?, buffer.slice(0, 6, None, 32)?);
        let sums = copies::forbid(|| {
            ours.uniform_(-1.0, 2.0, &mut Generator::new(1))?;
            ours.add_(&neighbours + 0.25)?;
            [ours.sum((), false), neighbours.amax((), false)]
                .map(|result| result?.item())
                .into_iter()
                .collect::<Result<_>>()
        })?;
        Ok(vec![sums, ours.to_vec()?])
    })
}

fn a_matrix_of_160_mb(device: &Device) -> Outcome {
    as_on_the_cpu(device, |device| {
        let cpu = Device::new(Backend::Cpu)?;
        let x = Tensor::rand([5000, 8000], DType::F32, &mut Generator::new(1), &cpu)?.to_device(device)?;
        let (tall, weights) = (x.view([10, -1])?.slice(1, None, None, 100)?, x.select(0, 0)?.narrow(0, 0, 10)?);
        let (far, report) = copies::record(|| [tall.sum(0, false), tall.cumsum(0), weights.matmul(&tall)]);
        assert!(
            report
                .records()
                .iter()
                .all(|record| record.reason == Reason::BindingLimit && record.location.file() == file!())
        );
        let near = copies::forbid(|| {
            [x.narrow(1, 0, 100)?.sum((), false), x.narrow(1, 0, 100)?.sum(0, false)]
                .into_iter()
                .collect::<Result<Vec<_>>>()
        })?;
        let transposed = x.transpose(0, 1)?.contiguous()?.to_device(&cpu);
        far.into_iter().chain(near.into_iter().map(Ok)).chain([transposed]).map(|result| result?.to_vec()).collect()
    })
}

fn a_batch_of_sparse_products(device: &Device) -> Outcome {
    as_on_the_cpu(device, |device| {
        let indices = Tensor::from_slice(&[0i64, 1, 2, 2, 1, 0, 1, 1, 0, 999, 5, 998], [3, 4], device)?;
        let sparse =
            SparseTensor::from_coo(&indices, &Tensor::from_slice(&[2f32, 3., 5., 7.], 4, device)?, [3, 2, 1000])?;
        let dense = Tensor::zeros([3, 1000, 16_000], DType::F32, device)?.narrow(2, 3, 8)?;
        dense.uniform_(0.0, 1.0, &mut Generator::new(1))?;
        Ok(vec![sparse.bmm(&dense)?.to_vec()?])
    })
}

fn lookups_in_160_mb(device: &Device) -> Outcome {
    as_on_the_cpu(device, |device| {
        let (table, generator) = (Tensor::zeros([5000, 8000], DType::F32, device)?, &mut Generator::new(1));
        let index = Tensor::randint(0, 5000, 3001, DType::I64, generator, device)?;
        let corner = table.narrow(1, 7, 3)?;
        corner.index_add_(0, &index, &Tensor::rand([3001, 3], DType::F32, generator, device)?)?;
        Ok(vec![corner.index_select(0, &index)?.to_vec()?, corner.to_vec()?])
    })
}
