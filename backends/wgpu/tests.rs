use naga::{
    back::{hlsl, msl, spv},
    valid::{Capabilities, ValidationFlags, Validator},
};

use super::{list, open, source::source};
use crate::{
    Backend, DType, Device, ErrorKind, Tensor,
    backend::Executor,
    plan::gpu::{Kernel, tests::every_kernel_matches_the_cpu},
    testing::optional,
};

#[test]
fn every_shader_validates_and_translates() {
    for kernel in Kernel::all() {
        let source = source(kernel);
        let module =
            naga::front::wgsl::parse_str(&source).unwrap_or_else(|why| panic!("{}", why.emit_to_string(&source)));
        let native_f64 = kernel.dtype() == Some(DType::F64);
        let capabilities =
            if native_f64 { Capabilities::FLOAT64 | Capabilities::SHADER_INT64 } else { Capabilities::empty() };
        let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).unwrap();
        spv::write_vec(&module, &info, &Default::default(), None).unwrap();
        // wgpu has f64 on Vulkan alone.
        if !native_f64 {
            hlsl::Writer::new(&mut String::new(), &Default::default(), &Default::default())
                .write(&module, &info, None)
                .unwrap();
            let options = msl::Options { lang_version: (2, 4), ..Default::default() };
            msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        }
    }
}

#[test]
fn every_kernel_runs() {
    if optional("wgpu", list()).is_some() {
        every_kernel_matches_the_cpu(|limits| Box::new(super::Wgpu { limits, ..open(0).unwrap() }));
    }
}

#[test]
fn a_lost_device_is_an_error() {
    if optional("wgpu", list()).is_some() {
        let mut wgpu = open(0).unwrap();
        let buffer = wgpu.allocate(4).unwrap();
        wgpu.device.destroy();
        let error = wgpu.read(&buffer, 0, &mut [0; 4]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Driver, "{error}");
    }
}

/// 160 MB passes lavapipe's binding limit, and takes several staging buffers each way.
#[test]
fn a_buffer_larger_than_one_binding() -> crate::Result<()> {
    let Some(device) = optional("wgpu", Device::new(Backend::Wgpu)) else { return Ok(()) };
    let x = Tensor::arange(40_000_000, DType::I32, &device)?;
    assert_eq!(x.slice(0, None, None, -13_000_000)?.to_vec::<i32>()?, [39_999_999, 26_999_999, 13_999_999, 999_999]);
    assert!(x.copy()?.to_vec::<i32>()?.into_iter().eq(0..40_000_000));
    Ok(())
}
