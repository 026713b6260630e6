//! A recording on wgpu: dispatches that keep their bind groups and their parameters, and go out in as few submissions
//! as their load allows.

use std::sync::Arc;

use super::{
    HEADROOM, Wgpu, binding,
    dispatch::{self, Dispatch, Uniform},
    queue::{Command, Queue},
};
use crate::{base::error::Result, plan::Submission};

const UNIFORM_BYTES: usize = size_of::<Uniform>();

pub(super) struct Graph {
    /// The parameters of each dispatch, one after the other.
    uniforms: wgpu::Buffer,
    /// The dispatches of each submission, with their load.
    batches: Vec<(Arc<[Dispatch]>, f64)>,
    /// The index of each step's first dispatch.
    firsts: Vec<usize>,
}

impl Graph {
    /// Binds every launch of `steps`, whose kernels must already be compiled.
    pub(super) fn new(wgpu: &mut Wgpu, steps: &[Submission<'_>]) -> Result<Self> {
        let count: usize = steps.iter().map(|step| step.plan.launches.len()).sum();
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let uniforms = wgpu.new_buffer(count * UNIFORM_BYTES, usage, HEADROOM)?;
        let (mut batches, mut firsts, mut content) = (Vec::<(Vec<_>, f64)>::new(), Vec::new(), Vec::new());
        wgpu.faults.catch(|| {
            for step in steps {
                firsts.push(content.len());
                for launch in &step.plan.launches {
                    let uniform = binding(&uniforms, content.len() * UNIFORM_BYTES, UNIFORM_BYTES);
                    let dispatch = wgpu.dispatcher.bind(launch, step.buffers, uniform);
                    match batches.last_mut() {
                        Some((dispatches, load)) if *load + launch.load <= 1.0 => {
                            dispatches.push(dispatch);
                            *load += launch.load;
                        }
                        _ => batches.push((vec![dispatch], launch.load)),
                    }
                    content.push(dispatch::uniform(launch, step.numbers));
                }
            }
            Ok(())
        })?;
        wgpu.upload(&uniforms, 0, bytemuck::cast_slice(&content))?;
        let batches = batches.into_iter().map(|(dispatches, load)| (dispatches.into(), load)).collect();
        Ok(Self { uniforms, batches, firsts })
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
        for (dispatches, load) in &self.batches {
            queue.take_on(*load)?;
            queue.push(Command::Replay(Arc::clone(dispatches)), 0)?;
        }
        queue.submit()
    }
}
