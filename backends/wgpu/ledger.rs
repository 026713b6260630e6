//! Proves, at every read, that all earlier work ran.
//!
//! Metal and OpenGL can abort work with no error, and a read then returns old bytes. So each submission has a serial
//! number, which its work enters in a small buffer, the *ledger*. A compute pass ends with a dispatch that adds the number
//! to a *sum*. A run of copies cannot add, so it ends by copying the number to a *stamp*, which the next pass adds too.
//! The host keeps the same account, and each read fetches the ledger to compare them.

use super::{binding, create_buffer, dispatch::Dispatch};

/// The size of the ledger: the sum, then the stamp.
pub(super) const LEDGER_BYTES: usize = 8;

pub(super) struct Ledger {
    pub buffer: wgpu::Buffer,
    /// The buffer that starts with the serial number.
    arena: wgpu::Buffer,
    tick: Dispatch,
    serial: u32,
    sum: u32,
    stamp: u32,
    /// The serial number at the last comparison.
    proven: u32,
}

impl Ledger {
    pub(super) fn new(device: &wgpu::Device, arena: &wgpu::Buffer) -> Self {
        let buffer = create_buffer(device, LEDGER_BYTES, super::STORAGE);
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some("ledger"),
            layout: None,
            module: &device.create_shader_module(wgpu::include_wgsl!("../../shaders/ledger.wgsl")),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let resources = [(0, binding(arena, 0, 16)), (1, buffer.as_entire_binding())];
        let entries = &resources.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let layout = &pipeline.get_bind_group_layout(0);
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        let tick = Dispatch { pipeline, group, groups: 1 };
        Self { buffer, arena: arena.clone(), tick, serial: 0, sum: 0, stamp: 0, proven: 0 }
    }

    /// Starts a submission, and gives the bytes with which its arena must start.
    pub(super) fn next_serial(&mut self) -> [u8; 4] {
        self.serial = self.serial.checked_add(1).unwrap_or(1);
        self.serial.to_le_bytes()
    }

    /// Ends a compute pass.
    pub(super) fn tick(&mut self, mut pass: wgpu::ComputePass<'_>) {
        self.tick.encode(&mut pass);
        self.sum = self.sum.wrapping_add(self.serial).wrapping_add(std::mem::take(&mut self.stamp));
    }

    /// Ends a run of copies.
    pub(super) fn stamp(&mut self, encoder: &mut wgpu::CommandEncoder) {
        if ![0, self.proven, self.serial].contains(&self.stamp) {
            // Nothing has looked at the last stamp, so it must be added before it is overwritten.
            self.tick(encoder.begin_compute_pass(&Default::default()));
        }
        encoder.copy_buffer_to_buffer(&self.arena, 0, &self.buffer, 4, 4);
        self.stamp = self.serial;
    }

    /// Whether nothing has been submitted since the last comparison.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn is_proven(&self) -> bool {
        self.proven == self.serial
    }

    /// The host's account, which the device's ledger must equal at the end of the last submission. The caller compares them.
    pub(super) fn close(&mut self) -> [u8; LEDGER_BYTES] {
        self.proven = self.serial;
        bytemuck::cast([self.sum, self.stamp])
    }
}
