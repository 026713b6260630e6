//! Misuse of the driver API, and the behaviour that can hide it.

use std::ffi::{CStr, CString};

use cuda_sim::{Command, Gpu, Launch, Settings, Status, driver};

use crate::rig::{Rig, assert_fault, compile, launch};

fn copy_kernel() -> Option<CString> {
    compile("long long", "y[t] = x[t];")
}

#[test]
fn launch_limits_and_parameter_sizes() {
    let Some(ptx) = copy_kernel() else { return };
    let try_launch = |edit: fn(&mut Launch)| {
        let mut rig = Rig::new(Settings::default());
        let mut launch = launch(rig.load(&ptx)?, [1, 65_535, 1], [32, 32, 1], &[0, 0]);
        edit(&mut launch);
        rig.queue(Command::Launch(launch))
    };
    assert_eq!(try_launch(|_| ()), Ok(()));
    assert_fault(try_launch(|launch| launch.grid[1] += 1), Status::InvalidValue, &["kernel k", "grid [1, 65536, 1]"]);
    assert_fault(try_launch(|launch| launch.grid[0] = 0), Status::InvalidValue, &["grid [0,"]);
    assert_fault(try_launch(|launch| launch.block[1] += 1), Status::InvalidValue, &["at most 1024 threads"]);
    assert_fault(try_launch(|launch| launch.dynamic_shared = 49_153), Status::InvalidValue, &["shared memory"]);
    assert_fault(
        try_launch(|launch| launch.params.truncate(12)),
        Status::LaunchOutOfResources,
        &["12 bytes", "takes 16"],
    );
    assert_fault(try_launch(|launch| launch.params.push(0)), Status::LaunchOutOfResources, &["17 bytes"]);
}

#[test]
fn work_waits_for_its_own_stream() {
    let Some(ptx) = copy_kernel() else { return };
    let mut rig = Rig::new(Settings::default());
    let [_, y] = rig.start(&ptx, [1, 1], &[7], 1).unwrap();
    assert_eq!(rig.read(y, 1), Ok(vec![7]));

    let [_, y] = rig.start(&ptx, [1, 1], &[7], 1).unwrap();
    rig.stream = rig.gpu.create_stream();
    assert_fault(rig.read(y, 1), Status::LaunchFailed, &["copy to the host", "unwritten"]);
}

#[test]
fn an_event_has_a_time_once_its_stream_was_waited_for() {
    let mut rig = Rig::new(Settings::default());
    let events = [(); 2].map(|()| rig.gpu.create_event());
    events.iter().try_for_each(|&event| rig.queue(Command::Record(event))).unwrap();
    assert_fault(rig.gpu.elapsed(events[0], events[1]), Status::NotReady, &["waited"]);
    rig.wait().unwrap();
    assert!(rig.gpu.elapsed(events[0], events[1]).is_ok());
    rig.gpu.destroy_event(events[0]).unwrap();
    assert_fault(rig.gpu.elapsed(events[0], events[1]), Status::InvalidHandle, &["no such event"]);
}

#[test]
fn atomics_do_not_race() {
    let Some(ptx) = compile("unsigned long long", "atomicAdd(x, t); atomicMax(x + 1, t);") else { return };
    let mut rig = Rig::new(Settings::default());
    let [x, _] = rig.start(&ptx, [3, 10], &[100, 4], 1).unwrap();
    assert_eq!(rig.read(x, 2), Ok(vec![235, 9]));
}

#[test]
fn use_after_free() {
    let Some(ptx) = copy_kernel() else { return };
    let mut rig = Rig::new(Settings::default());
    let [x, y] = rig.start(&ptx, [1, 1], &[7], 1).unwrap();
    rig.queue(Command::Free(x)).unwrap();
    assert_eq!(rig.read(y, 1), Ok(vec![7]), "a free in stream order is safe");

    let [x, _] = rig.start(&ptx, [1, 1], &[7], 1).unwrap();
    rig.gpu.free(x).unwrap();
    assert_fault(rig.wait(), Status::IllegalAddress, &["kernel k, block 0, thread 0", "use after free"]);
    assert_fault(rig.gpu.free(x), Status::IllegalAddress, &["use after free"]);
}

#[test]
fn a_fault_surfaces_late_and_is_sticky() {
    let Some(ptx) = copy_kernel() else { return };
    let mut rig = Rig::new(Settings::default());
    rig.start(&ptx, [1, 2], &[7], 2).expect("the launch itself succeeds");
    let fault = rig.wait().unwrap_err();
    assert_eq!((rig.wait(), rig.gpu.call(|gpu| gpu.allocate(8))), (Err(fault.clone()), Err(fault)));
}

#[test]
fn allocation_can_fail_and_recover() {
    let mut gpu = Gpu::new(Settings { memory: 1000, ..Settings::default() });
    let first = gpu.allocate(600).unwrap();
    assert_fault(gpu.call(|gpu| gpu.allocate(600)), Status::OutOfMemory, &["400 are free"]);
    gpu.call(|gpu| gpu.free(first)).unwrap();
    assert!(gpu.call(|gpu| gpu.allocate(1000)).is_ok());
    assert_fault(gpu.allocate(0), Status::InvalidValue, &["0 bytes"]);
}

#[test]
fn pages_are_lazy() {
    let mut rig = Rig::new(Settings { memory: 80 << 30, ..Settings::default() });
    let far = rig.gpu.allocate(64 << 30).unwrap() + (60 << 30) - 8;
    rig.write(far, &[1, 2]).unwrap();
    assert_eq!(rig.read(far, 2), Ok(vec![1, 2]));
}

#[test]
fn code_must_suit_the_gpu_and_the_driver() {
    let Some(ptx) = copy_kernel() else { return };
    // SAFETY: the text ends in NUL.
    let load = |settings| unsafe { Gpu::new(settings).load_module(ptx.as_ptr().cast()) };
    assert_fault(load(Settings { architecture: 75, ..Settings::default() }), Status::NoBinaryForGpu, &["sm_80"]);
    assert_fault(load(Settings { driver: 11_080, ..Settings::default() }), Status::UnsupportedPtxVersion, &["11080"]);
}

/// The only test that uses the process-wide device.
#[test]
fn a_call_with_no_context_bound() {
    let (mut context, mut address, mut text) = (0, 0, std::ptr::null());
    assert_eq!(driver::cuDevicePrimaryCtxRetain(&mut context, 0), Status::NotInitialized as u32);
    assert_eq!([driver::cuInit(0), driver::cuDevicePrimaryCtxRetain(&mut context, 0)], [0, 0]);
    assert_eq!([driver::cuCtxPushCurrent_v2(context), driver::cuMemAlloc_v2(&mut address, 8)], [0, 0]);

    let elsewhere = std::thread::spawn(move || driver::cuMemFree_v2(address)).join().unwrap();
    assert_eq!([elsewhere, driver::cuStreamSynchronize(0)], [Status::InvalidContext as u32; 2]);
    driver::cuGetErrorString(elsewhere, &mut text);
    // SAFETY: the text lasts until this thread's next fault.
    assert_eq!(unsafe { CStr::from_ptr(text) }, c"cuda-sim: no context is bound to this thread");
}
