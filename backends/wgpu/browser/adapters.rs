//! Finding a browser's adapter. It offers one, which is the faster where the machine has two.

use js_sys::{Reflect, wasm_bindgen::JsValue};

use super::features;
use crate::{
    backends::DeviceInfo,
    base::{
        error::{Result, bail, error},
        future,
        sync::Mutex,
    },
};

/// The adapter's description or why there is none, as the last `async` listing found it.
static LISTED: Mutex<Option<Result<DeviceInfo>>> = Mutex::new(None);

/// The value at a path of JavaScript properties, which is undefined if any of them is.
fn property(object: &JsValue, path: &[&str]) -> JsValue {
    path.iter().fold(object.clone(), |object, &name| Reflect::get(&object, &name.into()).unwrap_or_default())
}

/// A new handle on the adapter, since each can open only one device.
pub(super) async fn checked(_index: usize) -> Result<wgpu::Adapter> {
    let global = js_sys::global().into();
    if property(&global, &["isSecureContext"]).as_bool() == Some(false) {
        bail!(Unavailable, "browsers offer WebGPU only to a page that comes over HTTPS or from localhost");
    }
    if property(&global, &["navigator", "gpu"]).is_undefined() {
        bail!(Unavailable, "this browser has no WebGPU, or has it turned off");
    }
    if future::is_blocking() {
        return Err(future::would_block());
    }
    let options =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = instance.request_adapter(&options).await.map_err(|_| {
        error!(Unavailable, "this browser has WebGPU but offers no adapter. It may have blocked this GPU or its driver")
    })?;
    features::check_limits(&adapter.limits()).map(|()| adapter)
}

pub(crate) async fn list() -> Result<Vec<DeviceInfo>> {
    let known = LISTED.lock().clone().filter(|known| known.is_ok() || future::is_blocking());
    let found = match known {
        Some(known) => known,
        None => describe().await,
    };
    if !future::is_blocking() {
        *LISTED.lock() = Some(found.clone());
    }
    found.map(|info| vec![info])
}

async fn describe() -> Result<DeviceInfo> {
    // wgpu passes on only the description, which most browsers leave empty. A device has the rest.
    let (device, _) = features::request_device(&checked(0).await?).await?;
    let raw: JsValue = device.as_webgpu().expect("a browser has no other backend").clone().into();
    let words = ["vendor", "architecture", "device", "description"].map(|name| property(&raw, &["adapterInfo", name]));
    let mut words: Vec<_> = words.iter().filter_map(JsValue::as_string).filter(|word| !word.is_empty()).collect();
    words.dedup();
    let name = if words.is_empty() { "a GPU that the browser does not name".into() } else { words.join(" ") };
    let info = features::describe(0, wgpu::AdapterInfo { name, ..device.adapter_info() }, "");
    device.destroy();
    Ok(info)
}
