//! Saves a profile in Chrome's Trace Event Format.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
    time::Duration,
};

use serde_json::{Value, json};

use super::{Kind, Profile};
use crate::{
    base::{
        error::{Error, Result},
        file,
    },
    observe::call::named,
    runtime::profiler::Event,
};

impl Profile {
    /// Writes every event as JSON that Perfetto and `chrome://tracing` open, with a track for the host and one for each
    /// device. A failed write leaves the old file intact.
    ///
    /// The device's clock gives the kernels' durations and the gaps between them. Relative to the host's track, kernels
    /// are drawn as early as their launch times allow.
    ///
    /// # Errors
    /// [`Io`](crate::ErrorKind::Io), with the path.
    pub fn save_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        named("save_trace", || {
            file::replace(path, |file| self.write_trace(BufWriter::new(file)))
                .map_err(|why| Error::io(why).at(path.display()))
        })
    }

    fn write_trace(&self, mut out: impl Write) -> io::Result<()> {
        let devices = self.devices();
        let tracks = ["host".into()].into_iter().chain(devices.iter().map(ToString::to_string)).enumerate();
        let tracks = tracks.map(|(track, name): (_, String)| {
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } })
        });
        let events = self.events.iter().map(|event| {
            let device = devices.iter().position(|device| *device == event.device);
            self.describe(event, device.filter(|_| event.kind == Kind::Kernel).map_or(0, |device| device + 1))
        });
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        for (number, item) in tracks.chain(events).enumerate() {
            write!(out, "{}\n{item}", if number > 0 { "," } else { "" })?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }

    fn describe(&self, event: &Event, track: usize) -> Value {
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let name = match event.kind {
            Kind::Kernel => event.name.to_string(),
            Kind::Compile => format!("compiling {}", event.name),
            Kind::Launch => event.op.into(),
            kind => kind.to_string(),
        };
        let mut item = json!({
            "ph": "i",
            "name": name,
            "cat": format!("{}{}", event.kind, if event.copy.is_some() { ",copy" } else { "" }),
            "pid": 1,
            "tid": track,
            "ts": micros(event.start.saturating_duration_since(self.start)),
            "args": { "call": event.op, "bytes": event.bytes, "launches": event.launches },
        });
        if let Some(length) = event.length {
            (item["ph"], item["dur"]) = ("X".into(), micros(length).into());
        }
        if let Some(reason) = event.copy {
            item["args"]["copy"] = reason.to_string().into();
        }
        item
    }
}
