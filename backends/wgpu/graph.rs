//! A recording on wgpu: dispatches that keep their bind groups and their parameters, and go out in one submission.

use std::sync::Arc;

use super::{
    Wgpu, binding, create_buffer,
    dispatch::{self, Dispatch, Uniform},
    queue::{Command, Queue},
};
use crate::{backends::executor::TRANSFER, base::error::Result, plan::Submission};

const UNIFORM_BYTES: usize = size_of::<Uniform>();

pub(super) struct Graph {
    /// The parameters of each dispatch, one after the other.
    uniforms: wgpu::Buffer,
    dispatches: Arc<[Dispatch]>,
    /// The index of each step's first dispatch.
    firsts: Vec<usize>,
}

impl Graph {
    /// Binds every launch of `steps`, whose kernels must already be compiled.
    pub(super) fn new(wgpu: &mut Wgpu, steps: &[Submission<'_>]) -> Result<Self> {
        let count: usize = steps.iter().map(|step| step.plan.launches.len()).sum();
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let (mut dispatches, mut firsts, mut content) = (Vec::new(), Vec::new(), Vec::new());
        let uniforms = wgpu.faults.catch(|| {
            let uniforms = create_buffer(&wgpu.device, count * UNIFORM_BYTES, usage);
            for step in steps {
                firsts.push(dispatches.len());
                for launch in &step.plan.launches {
                    let uniform = binding(&uniforms, dispatches.len() * UNIFORM_BYTES, UNIFORM_BYTES);
                    dispatches.push(wgpu.dispatcher.bind(launch, step.buffers, uniform));
                    content.extend(dispatch::uniform(launch, step.numbers));
                }
            }
            Ok(uniforms)
        })?;
        for (at, piece) in bytemuck::cast_slice::<_, u8>(&content).chunks(TRANSFER).enumerate() {
            wgpu.queue.write(&uniforms, at * TRANSFER, piece)?;
        }
        Ok(Self { uniforms, dispatches: dispatches.into(), firsts })
    }

    pub(super) fn replay(&self, queue: &mut Queue, changed: &[(usize, Submission<'_>)]) -> Result<()> {
        for (step, submission) in changed {
            for (at, launch) in (self.firsts[*step]..).zip(&submission.plan.launches) {
                let (words, fields) = (dispatch::uniform(launch, submission.numbers), dispatch::numbers_in(launch));
                let offset = at * UNIFORM_BYTES + fields.start * size_of::<u32>();
                if !fields.is_empty() {
                    queue.write(&self.uniforms, offset, bytemuck::cast_slice(&words[fields]))?;
                }
            }
        }
        queue.push(Command::Replay(Arc::clone(&self.dispatches)), 0)?;
        queue.submit()
    }
}
