//! A kernel of your own: the inner products of a `[nx, ny, nz]` tensor with a vector, along its first axis.
//!
//! It runs on each backend that is present, is checked on many layouts, and is profiled on a packed input and on a
//! strided one.
//!
//! ```sh
//! cargo run --release --example custom_kernel [SIDE] [TRACE.json]
//! ```

use std::{env, error::Error};

use lockstride::{
    Backend, DType, Device, Generator, Tensor, conformance,
    kernel::{Kernel, OutOfRange},
    profile,
};

const REPEATS: usize = 10;

/// One thread for each result. All three bodies add from left to right, so they have the same bits.
fn inner_products(policy: OutOfRange) -> lockstride::Result<Kernel> {
    let builder = Kernel::builder("inner_products")
        .input("x", DType::F32, 3)
        .input("v", DType::F32, 1)
        .output("out", DType::F32, 2)
        .out_of_range(policy)
        .wgsl(
            "var sum = 0.0;
            for (var i = 0u; i < x_size(0); i++) {
                sum = exact_add_f32(sum, exact_mul_f32(x_get(i, id.x, id.y), v_get(i)));
            }
            out_set(id.x, id.y, sum);",
        )
        .cpu(|work| {
            let (x, v, out) = (work.input::<f32, 3>("x")?, work.input::<f32, 1>("v")?, work.output::<f32, 2>("out")?);
            for [j, k, _] in work.ids() {
                out.set([j, k], (0..x.size(0)).fold(0.0, |sum, i| sum + x.get([i, j, k]) * v.get([i])));
            }
            Ok(())
        });
    let cuda = "float sum = 0;
        for (unsigned i = 0; i < x.size(0); i++) sum += x.get(i, id.x, id.y) * v.get(i);
        out.set(id.x, id.y, sum);";
    // SAFETY: it touches memory through the accessors alone, and each thread writes its own element.
    unsafe { builder.cuda(cuda) }.build()
}

fn apply(kernel: &Kernel, x: &Tensor, v: &Tensor) -> lockstride::Result<Tensor> {
    let out = Tensor::zeros(&x.shape()[1..], DType::F32, x.device())?;
    kernel.launch(out.shape(), &[x, v, &out]).map(|()| out)
}

fn inputs([nx, ny, nz]: [usize; 3], device: &Device) -> lockstride::Result<[Tensor; 2]> {
    let random = &mut Generator::new(1);
    Ok([Tensor::rand([nx, ny, nz], DType::F32, random, device)?, Tensor::rand(nx, DType::F32, random, device)?])
}

fn compare(kernel: &Kernel, side: usize, device: &Device) -> lockstride::Result<()> {
    let [packed, v] = inputs([side; 3], device)?;
    // The same values, with the first axis fastest in memory.
    let strided = packed.permute([2, 1, 0])?.contiguous()?.permute([2, 1, 0])?;
    for (name, x) in [("Packed", &packed), ("Strided", &strided)] {
        let out = Tensor::zeros([side; 2], DType::F32, device)?;
        let launches = || (0..REPEATS).try_for_each(|_| kernel.launch([side; 2], &[x, &v, &out]));
        let ((), profile) = profile::record(launches)?;
        println!("\n{name}, strides {:?}, digest {:.16}, on {profile}", x.strides(), out.digest()?.to_string());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init();
    let side = env::args().nth(1).map_or(Ok(128), |side| side.parse()).map_err(|why| format!("SIDE: {why}"))?;

    // Test it first, with every index checked.
    let ([x, v], checked) = (inputs([5, 4, 3], &Device::new(Backend::Cpu)?)?, inner_products(OutOfRange::Error)?);
    let findings = conformance::check(&[&x, &v], |inputs| apply(&checked, &inputs[0], &inputs[1]))?;
    println!("Layout check: {findings}");
    if !findings.is_ok() {
        return Err("the kernel's bits depend on the layout or the device".into());
    }

    // Once it has passed, drop the index reports, so that its launches need not wait.
    let kernel = inner_products(OutOfRange::Ignore)?;
    let ((), whole) =
        profile::record(|| findings.devices().iter().try_for_each(|device| compare(&kernel, side, device)))?;
    if let Some(path) = env::args().nth(2) {
        whole.save_trace(&path)?;
        println!("\nOpen {path} in Perfetto or chrome://tracing.");
    }
    Ok(())
}
