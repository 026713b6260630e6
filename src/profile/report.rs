//! The result of `profile::record`: totals of its events, and the table that they print as.

use std::{cmp::Reverse, collections::HashMap, fmt, time::Duration};

use web_time::Instant;

use crate::{
    base::units,
    observe::copies::Reason,
    runtime::{
        Device,
        profiler::{Event, Kind},
    },
};

/// The total of the events that agree in device, kind, name, op and copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The device that was used.
    pub device: Device,
    /// The kind of work that was timed.
    pub kind: Kind,
    /// The kernel that ran or was compiled, and otherwise empty. A step of several kernels joins them with ` + `. The
    /// names of the library's own kernels may change.
    pub name: String,
    /// The public operation that was called, such as `"sum"`.
    pub op: &'static str,
    /// Why this was a copy, if it was.
    pub copy: Option<Reason>,
    /// How many events there were.
    pub count: u64,
    /// How many launches the events took. Work that exceeds a device's limits takes several.
    pub launches: u64,
    /// The bytes that the events had to move: each distinct element of each operand, once.
    pub bytes: u64,
    /// Their total time. It is `None` for kernels on a device that has no timestamps.
    pub time: Option<Duration>,
    /// The time of the fastest event.
    pub fastest: Option<Duration>,
}

impl Entry {
    /// [`bytes`](Self::bytes) over [`time`](Self::time), in units of 10⁹ bytes a second, if the entry has both.
    pub fn gigabytes_per_second(&self) -> Option<f64> {
        self.time
            .filter(|time| !time.is_zero() && self.bytes > 0)
            .map(|time| self.bytes as f64 / time.as_nanos() as f64)
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.launches += other.launches;
        self.bytes += other.bytes;
        self.time = self.time.zip(other.time).map(|(a, b)| a + b);
        self.fastest = self.fastest.min(other.fastest);
    }

    fn cells(&self) -> Vec<String> {
        let time = |time: Option<Duration>| time.map_or("?".into(), units::time);
        let (name, op) =
            if self.kind == Kind::Kernel { (self.name.clone(), self.op) } else { (format!("({})", self.kind), "") };
        vec![
            name,
            op.into(),
            self.count.to_string(),
            time(self.time),
            time(self.time.map(|time| time.div_f64(self.count as f64))),
            time(self.fastest),
            if self.bytes > 0 { units::size(self.bytes) } else { String::new() },
            self.gigabytes_per_second().map(|speed| format!("{speed:.2}")).unwrap_or_default(),
            self.copy.map(|why| format!("copy: {why}")).unwrap_or_default(),
        ]
    }
}

/// What [`record`](super::record) saw. It prints a table for each device, the slowest kernel first.
#[derive(Clone)]
pub struct Profile {
    pub(super) start: Instant,
    pub(super) events: Vec<Event>,
    elapsed: Duration,
    entries: Vec<Entry>,
}

impl Profile {
    pub(super) fn new(start: Instant, events: Vec<Event>) -> Self {
        let mut profile = Self { start, events, elapsed: start.elapsed(), entries: Vec::new() };
        let (devices, mut places) = (profile.devices(), HashMap::new());
        let number = |device: &Device| devices.iter().position(|known| known == device);
        for &Event { kind, ref name, op, ref device, copy, bytes, launches, length, nested, .. } in &profile.events {
            let time = length.map(|length| length.saturating_sub(nested));
            let (key, device, name) = ((number(device), kind, name, op, copy), device.clone(), name.to_string());
            let entry = Entry { device, kind, name, op, copy, count: 1, launches, bytes, time, fastest: time };
            match *places.entry(key).or_insert(profile.entries.len()) {
                place if place < profile.entries.len() => profile.entries[place].add(&entry),
                _ => profile.entries.push(entry),
            }
        }
        profile.entries.sort_by_key(|entry| (number(&entry.device), entry.kind as u8, Reverse(entry.time)));
        profile
    }

    /// The entries, sorted by device and kind, and then with the slowest first.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The time of one kind, over all devices. It is `None` if a kernel ran on a device that has no timestamps.
    pub fn total(&self, kind: Kind) -> Option<Duration> {
        self.entries.iter().filter(|entry| entry.kind == kind).map(|entry| entry.time).sum()
    }

    /// The host's time from the start until the last kernel had ended. Profiling lengthens it.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The devices, in the order of their first use.
    pub(super) fn devices(&self) -> Vec<Device> {
        let mut devices = Vec::new();
        for event in &self.events {
            if !devices.contains(&event.device) {
                devices.push(event.device.clone());
            }
        }
        devices
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEAD: [&str; 9] = ["Kernel", "Call", "Count", "Total", "Mean", "Fastest", "Bytes", "GB/s", ""];
        if self.entries.is_empty() {
            return f.write_str("no device was used");
        }
        for (number, entries) in self.entries.chunk_by(|a, b| a.device == b.device).enumerate() {
            let device = &entries[0].device;
            let remark = if entries.iter().any(|entry| entry.time.is_none()) {
                ": it has no timestamps, so its kernels' times are unknown"
            } else if device.info().is_simulated {
                ": a simulator's times say nothing about a GPU"
            } else {
                ""
            };
            let mut rows = vec![HEAD.map(String::from).into()];
            let mut entries = entries.to_vec();
            entries.sort_by_key(|entry| {
                (entry.kind as u8, entry.copy.filter(|_| entry.kind != Kind::Kernel).map(|why| why as u8))
            });
            for alike in entries.chunk_by(|a, b| (a.kind, a.copy) == (b.kind, b.copy) && a.kind != Kind::Kernel) {
                let mut total = alike[0].clone();
                alike[1..].iter().for_each(|entry| total.add(entry));
                rows.push(total.cells());
            }
            write!(f, "{}{device}{remark}\n{}", if number > 0 { "\n\n" } else { "" }, units::table(&rows, 2))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("elapsed", &self.elapsed).field("entries", &self.entries).finish()
    }
}
