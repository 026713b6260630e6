//! Tests of the profiler. None asserts how long anything takes, only how times must relate.

use std::{panic, thread, time::Duration};

use lockstride::{
    Backend, DType, Device, ErrorKind, Tensor, conformance,
    copies::Reason,
    profile::{self, Entry, Kind, Profile},
};
use serde_json::Value;

use crate::{Outcome, tests};

tests![kinds_are_kept_apart, scopes_nest_and_belong_to_their_thread, a_device_without_timestamps_says_so, the_trace];

fn of(profile: &Profile, kind: Kind) -> Vec<&Entry> {
    profile.entries().iter().filter(|entry| entry.kind == kind).collect()
}

pub fn kernels(profile: &Profile) -> u64 {
    of(profile, Kind::Kernel).iter().map(|entry| entry.count).sum()
}

fn kinds_are_kept_apart(device: &Device) -> Outcome {
    let (values, profile) = profile::record(|| {
        let x = Tensor::from_slice(&[1f32; 600], [20, 30], device)?;
        // No other test has this expression, so it must be compiled. Its kernels are read in several batches.
        for _ in 0..300 {
            x.assign((&x * 3.0 - &x).sqrt().abs().floor().ceil())?;
        }
        x.transpose(0, 1)?.reshape(-1)?.to_vec::<f32>()
    })?;
    assert_eq!(values, [1.0; 600]);

    let facts = |kind| {
        let mut facts: Vec<_> =
            of(&profile, kind).iter().map(|entry| (entry.op, entry.count, entry.bytes, entry.copy)).collect();
        facts.sort_by_key(|&(op, ..)| op);
        facts
    };
    assert_eq!(facts(Kind::Kernel), [("assign", 300, 300 * 4800, None), ("reshape", 1, 4800, Some(Reason::Reshape))]);
    assert_eq!(facts(Kind::Launch), [("assign", 300, 0, None), ("reshape", 1, 0, None)]);
    assert_eq!(facts(Kind::Upload), [("from_slice", 1, 2400, None)]);
    assert_eq!(facts(Kind::Download), [("to_vec", 1, 2400, None)]);
    assert_eq!(facts(Kind::Compile).contains(&("assign", 1, 0, None)), device.backend() != Backend::Cpu, "{profile}");

    let host = [Kind::Compile, Kind::Launch, Kind::Upload, Kind::Download, Kind::Wait].map(|kind| profile.total(kind));
    assert!(host.into_iter().sum::<Option<Duration>>().unwrap() <= profile.elapsed(), "{profile}");
    let table = profile.to_string();
    match profile.total(Kind::Kernel) {
        Some(time) => {
            assert!(!time.is_zero() && time <= profile.elapsed() && !table.contains("no timestamps"), "{table}")
        }
        None => assert!(device.backend() == Backend::Wgpu && table.contains("no timestamps"), "{table}"),
    }
    assert!(table.contains("copy: strides cannot express") && table.contains("(launch overhead)"), "{table}");
    assert_eq!(table.contains("simulator's times"), device.info().is_simulated);
    Ok(())
}

fn scopes_nest_and_belong_to_their_thread(device: &Device) -> Outcome {
    let x = Tensor::ones(4, DType::I32, device)?;
    let (inner, outer) = profile::record(|| {
        x.add_(1)?;
        thread::scope(|scope| scope.spawn(|| x.add_(1)).join().unwrap())?;
        panic::catch_unwind(|| profile::record::<()>(|| panic::resume_unwind(Box::new(())))).unwrap_err();
        let ((), inner) = profile::record(|| x.add_(1))?;
        x.add_(1).map(|()| inner)
    })?;
    x.add_(1)?;
    let ((), after) = profile::record(|| Ok(()))?;
    assert_eq!([&inner, &outer, &after].map(kernels), [1, 3, 0]);
    assert_eq!((x.to_vec::<i32>()?, after.to_string()), (vec![6; 4], "no device was used".into()));
    Ok(())
}

/// The layout check's stand-in for a GPU has no clock.
fn a_device_without_timestamps_says_so(device: &Device) -> Outcome {
    let mut profiles = Vec::new();
    let findings =
        conformance::check_on(std::slice::from_ref(device), &[&Tensor::ones(1, DType::F64, device)?], |x| {
            let (result, profile) = profile::record(|| x[0].copy())?;
            profiles.push(profile);
            Ok(result)
        })?;
    let profile = profiles.last().unwrap();
    let is_unknown = device.backend() != Backend::Cpu;
    assert!(findings.is_ok() && kernels(profile) == 1 && of(profile, Kind::Kernel)[0].bytes == 16);
    assert_eq!([profile.total(Kind::Kernel).is_none(), profile.to_string().contains("no timestamps")], [is_unknown; 2]);
    Ok(())
}

fn the_trace(device: &Device) -> Outcome {
    let x = Tensor::ones([8, 8], DType::F32, device)?;
    let (_, profile) = profile::record(|| (0..3).try_for_each(|_| x.add_(1)).and(x.transpose(0, 1)?.contiguous()))?;
    let folder = tempfile::tempdir()?;
    profile.save_trace(folder.path().join("trace.json"))?;
    assert_eq!(profile.save_trace(folder.path().join("no/trace.json")).unwrap_err().kind(), ErrorKind::Io);

    let trace: Value = serde_json::from_slice(&std::fs::read(folder.path().join("trace.json"))?)?;
    let events = trace["traceEvents"].as_array().unwrap();
    let among = |category| {
        events
            .iter()
            .filter(|event| event["cat"].as_str().is_some_and(|own| own.starts_with(category)))
            .collect::<Vec<_>>()
    };
    let (kernels, calls) = (among("kernel"), among("launch"));
    assert!(events.iter().any(|event| event["tid"] == 1 && event["args"]["name"] == device.to_string()));
    assert_eq!(
        kernels.iter().map(|kernel| kernel["cat"].clone()).collect::<Vec<_>>(),
        ["kernel", "kernel", "kernel", "kernel,copy"]
    );
    assert_eq!(
        calls.iter().map(|call| call["name"].clone()).collect::<Vec<_>>(),
        ["add_", "add_", "add_", "contiguous"]
    );
    let start = |event: &Value| event["ts"].as_f64().unwrap();
    assert!(kernels.iter().zip(calls).all(|(kernel, call)| kernel["tid"] == 1 && start(kernel) >= start(call)));
    assert!(kernels.is_sorted_by_key(|kernel| start(kernel)));
    Ok(())
}
