//! Times one exported workload in burn on wgpu, with its fusion and autotuning.
//!
//! `burn-peer NAME FILE RESULT` prints the seconds of the first call and of the median one, and writes the result as
//! raw f32. For a workload that it lacks, it prints nothing.

use std::{env, error::Error, fs, time::Instant};

use burn::tensor::{Device, DeviceKind, IndexingUpdateOp, Int, Tensor, TensorData};
use safetensors::SafeTensors;

type Outcome<T> = Result<T, Box<dyn Error>>;

struct Inputs<'a> {
    file: SafeTensors<'a>,
    device: Device,
}

impl Inputs<'_> {
    fn floats<const RANK: usize>(&self, name: &str) -> Outcome<Tensor<RANK>> {
        let view = self.file.tensor(name)?;
        let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Ok(Tensor::from_data(TensorData::new(values, view.shape().to_vec()), &self.device))
    }

    fn integers(&self, name: &str) -> Outcome<Vec<i32>> {
        Ok(self.file.tensor(name)?.data().as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) as i32).collect())
    }

    fn time<const RANK: usize>(&self, path: &str, call: impl Fn() -> Tensor<RANK>) -> Outcome<()> {
        let once = || -> Outcome<_> {
            self.device.sync()?;
            let start = Instant::now();
            let result = call();
            self.device.sync()?;
            Ok((result, start.elapsed().as_secs_f64()))
        };
        let (result, first) = once()?;
        let values = result.try_into_data()?.try_into_vec::<f32>()?;
        fs::write(path, values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())?;
        let mut times = (0..11).map(|_| Ok(once()?.1)).collect::<Outcome<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        println!("{first} {}", times[times.len() / 2]);
        Ok(())
    }
}

fn main() -> Outcome<()> {
    let [_, name, file, out] =
        <[String; 4]>::try_from(env::args().collect::<Vec<_>>()).map_err(|_| "usage: burn-peer NAME FILE RESULT")?;
    let bytes = fs::read(file)?;
    let inputs = Inputs { file: SafeTensors::deserialize(&bytes)?, device: Device::wgpu(DeviceKind::DefaultDevice) };
    let matrix = |name| inputs.floats::<2>(name);
    match &name[..] {
        // It has no `contiguous`, and this reshape must copy.
        "copy/transposed" => matrix("x").and_then(|x| inputs.time(&out, || x.clone().transpose().reshape([-1]))),
        "add/transposed" => matrix("x").and_then(|x| inputs.time(&out, || x.clone() + x.clone().transpose())),
        "sum/rows" => matrix("x").and_then(|x| inputs.time(&out, || x.clone().sum_dim(1))),
        "sum/columns" => matrix("x").and_then(|x| inputs.time(&out, || x.clone().sum_dim(0))),
        "add/packed" | "matmul" => {
            let (x, y) = (matrix("x")?, matrix("y")?);
            inputs.time(&out, || if name == "matmul" { x.clone().matmul(y.clone()) } else { x.clone() + y.clone() })
        }
        "1000-tiny-ops" => {
            let (x, y) = (inputs.floats::<1>("x")?, inputs.floats::<1>("y")?);
            // Flushing keeps each op a launch, where burn would fuse the chain as one of our expressions is.
            let step = |sum: Tensor<1>, _| (sum + y.clone(), inputs.device.flush()).0;
            inputs.time(&out, || (0..1000).fold(x.clone(), step))
        }
        // It has no sparse tensors, so its users gather and scatter.
        "product/power-law/64" => {
            let (indices, rows, x) = (inputs.integers("indices")?, inputs.integers("shape")?[0] as usize, matrix("x")?);
            let (count, width) = (indices.len() / 2, x.dims()[1]);
            let list = |at: usize| {
                Tensor::<1, Int>::from_data(TensorData::new(indices[at..at + count].to_vec(), [count]), &inputs.device)
            };
            let (targets, sources, values) = (list(0), list(count), inputs.floats::<1>("values")?.reshape([count, 1]));
            inputs.time(&out, || {
                let terms = x.clone().select(0, sources.clone()) * values.clone();
                Tensor::zeros([rows, width], &inputs.device).select_assign(
                    0,
                    targets.clone(),
                    terms,
                    IndexingUpdateOp::Add,
                )
            })
        }
        _ => Ok(()),
    }
}
