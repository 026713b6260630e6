//! The conformance page's work, which `static/worker.js` calls. Each function tells the page of its progress through events,
//! whose fields `static/events.d.ts` lists.

#![cfg(target_family = "wasm")]

mod bench;
mod conform;
mod file;
#[cfg(feature = "tests")]
#[path = "../tests/library.rs"]
mod tests;

use lockstride::{Backend, DType, Device, DeviceKind};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

/// The benchmarks' workloads are the command's own, and name its error type.
mod command {
    pub type Fatal = Box<dyn std::error::Error>;
}

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = postMessage)]
    fn post_message(event: &str);
}

fn tell(event: &Value) {
    post_message(&event.to_string());
}

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| tell(&json!({"type": "fatal", "message": panic.to_string()}))));
}

/// The page's two columns.
const BACKENDS: [Backend; 2] = [Backend::Cpu, Backend::Wgpu];

/// The devices that open.
async fn devices() -> Vec<Device> {
    let mut devices = Vec::new();
    for backend in BACKENDS {
        devices.extend(Device::new_async(backend).await);
    }
    devices
}

/// Opens each device, and tells what its self-test found, or why it is absent.
#[wasm_bindgen]
pub async fn describe() {
    for backend in BACKENDS {
        let about = match Device::new_async(backend).await {
            Ok(device) => {
                let [f32, f64] = [DType::F32, DType::F64].map(|dtype| device.arithmetic(dtype).to_string());
                let (info, is_software) = (device.info(), device.info().kind == DeviceKind::Software);
                json!({"name": info.name, "driver": info.driver, "isSoftware": is_software, "f32": f32, "f64": f64})
            }
            Err(why) => json!(reason(&why)),
        };
        tell(&json!({"type": "device", "backend": backend.to_string(), "about": about}));
    }
}

/// An error's message, without the name of the call.
fn reason(error: &lockstride::Error) -> String {
    error.to_string().split_off(error.op().len() + ": ".len())
}
