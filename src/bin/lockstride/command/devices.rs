//! `lockstride devices`: lists each backend's devices, or why it has none.

use std::io::Write;

use lockstride::{Backend, DType, Device};

use crate::command::Fatal;

pub fn print(out: &mut impl Write) -> Result<u8, Fatal> {
    for &backend in Backend::ALL {
        let found = match Device::list(backend) {
            Ok(found) => found,
            Err(why) => {
                writeln!(out, "{backend:<7} unavailable: {why}")?;
                continue;
            }
        };
        for info in found {
            let id = format!("{backend}:{}", info.index);
            // Only opening a device shows that it has all it needs, such as NVRTC.
            match Device::with_index(backend, info.index) {
                Ok(device) => {
                    let [single, double] = [DType::F32, DType::F64].map(|dtype| device.arithmetic(dtype));
                    writeln!(
                        out,
                        "{id:<7} {} [{}; {}; f32 {single}, f64 {double}]",
                        info.name, info.kind, info.driver
                    )?;
                }
                Err(why) => writeln!(out, "{id:<7} unavailable: {}: {why}", info.name)?,
            }
        }
    }
    Ok(0)
}
