//! Times kernels with timestamp queries. They are written at the start and the end of a compute pass, since every API
//! that has timestamps supports that.

use std::{ops::Range, time::Duration};

use super::{Wgpu, gate::Owned, queue::Command};
use crate::{
    backends::executor::{Driver, MAX_TIMESTAMP_QUERIES, TimestampQuery},
    base::error::Result,
    ir::Buffer,
};

/// A pair of timestamp queries in `set`: `first` and the one after it.
#[derive(Clone)]
pub(super) struct Queries {
    pub set: wgpu::QuerySet,
    pub first: u32,
}

impl Wgpu {
    /// Allocates an unused pair of timestamp queries, or returns `None` if the device has no timestamps.
    pub(super) fn queries(&mut self) -> Result<Option<Queries>> {
        if !self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        let count = 2 * MAX_TIMESTAMP_QUERIES as u32;
        self.last_queries = match self.last_queries.take() {
            Some(Queries { set, first }) if first + 2 < count => Some(Queries { set, first: first + 2 }),
            _ => {
                let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
                Some(Queries { set: self.faults.catch(|| Ok(self.device.create_query_set(&descriptor)))?, first: 0 })
            }
        };
        Ok(self.last_queries.clone())
    }

    pub(super) fn resolve(&mut self, pairs: Vec<TimestampQuery>) -> Result<Vec<Range<Duration>>> {
        const STRIDE: usize = wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT as usize;
        let (bytes, usage) = (pairs.len() * STRIDE, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
        let results = self.new_buffer(bytes, usage, 0)?;
        // Metal may resolve a timestamp before the pass that writes it has ended.
        self.wait()?;
        for (at, pair) in pairs.into_iter().enumerate() {
            let queries = Queries::clone(pair.downcast_ref::<Owned<Queries>>().expect("this executor made it"));
            self.queue.push(Command::Resolve { queries, to: (results.clone(), at * STRIDE) }, 0)?;
        }
        let mut ticks = vec![0u64; bytes / size_of::<u64>()];
        self.read(&Buffer::new(bytes, self.faults.own(results)), 0, bytemuck::cast_slice_mut(&mut ticks))?;
        let (zero, nanoseconds) = (ticks[0], f64::from(self.queue.timestamp_period()));
        let time = |ticks: u64| Duration::from_nanos((ticks.saturating_sub(zero) as f64 * nanoseconds) as u64);
        Ok(ticks.chunks(STRIDE / size_of::<u64>()).map(|pair| time(pair[0])..time(pair[1])).collect())
    }
}
