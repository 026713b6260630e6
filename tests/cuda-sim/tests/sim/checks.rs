//! Tests that each faulty kernel is caught under every seed, and that its corrected version is not.

use cuda_sim::{Settings, Status};

use crate::rig::{Rig, assert_fault, compile};

/// `body` has `FAULT` in it, which `forms` replace: the faulty one, then the right one.
#[track_caller]
fn caught(body: &str, forms: [&str; 2], shape: [u32; 2], status: Status, mentions: &str) {
    let [Some(faulty), Some(right)] = forms.map(|form| compile("double", &body.replace("FAULT", form))) else { return };
    for seed in 0..6 {
        let run = |ptx| {
            let mut rig = Rig::new(Settings { seed, ..Settings::default() });
            rig.start(ptx, shape, &[0; 3 * 2779], 256).and_then(|_| rig.wait())
        };
        assert_fault(run(&faulty), status, &["kernel k, block ", ", thread ", mentions]);
        assert_eq!(run(&right), Ok(()));
    }
}

/// The fault behind PyTorch's "misaligned address": batches of 2,779 doubles, loaded in pairs.
#[test]
fn a_wide_load_from_a_batch_that_starts_8_bytes_off() {
    let body = "double2 pair = ((double2*)(x + blockIdx.x * FAULT))[t]; y[blockIdx.x * 32 + t] = pair.x + pair.y;";
    caught(body, ["2779", "2778"], [3, 32], Status::MisalignedAddress, "misaligned access of 16 bytes, 8 bytes past");
}

#[test]
fn a_shared_variable_has_only_its_declared_alignment() {
    let body = "__shared__ __align__(FAULT) T a[64]; a[t] = x[t]; __syncthreads(); unsigned at = __cvta_generic_to_shared(a) + t / 2 * 16;
        T u, v; asm(\"ld.shared.v2.f64 {%0, %1}, [%2];\" : \"=d\"(u), \"=d\"(v) : \"r\"(at) : \"memory\"); y[t] = u + v;";
    caught(body, ["8", "16"], [1, 64], Status::MisalignedAddress, "16 bytes");
}

#[test]
fn a_non_coherent_read_of_a_fresh_write() {
    let body = "y[t] = 1; __syncthreads(); y[32 + t] = __ldg(FAULT + (t ^ 1));";
    caught(body, ["y", "x"], [1, 32], Status::LaunchFailed, "non-coherent read");
}

#[test]
fn out_of_bounds() {
    let status = Status::IllegalAddress;
    caught("y[t + FAULT] = 1;", ["1", "0"], [1, 256], status, "thread 255, at `st.global");
    caught("y[t] = x[(int)t - FAULT];", ["1", "0"], [1, 32], status, "8 bytes at offset -8 of allocation 0");
    let shared = "__shared__ T a[32], b[32]; b[t] = 2; a[t + FAULT] = 1; __syncthreads(); y[t] = a[t ^ 1] + b[t ^ 1];";
    caught(shared, ["1", "0"], [1, 32], status, "offset 256 of shared variable");
}

#[test]
fn unwritten_memory() {
    caught("x[t] = FAULT[t] + 1;", ["y", "x"], [1, 32], Status::LaunchFailed, "read of unwritten memory");
    let shared = "__shared__ T a[32]; if (t < FAULT) a[t] = x[t]; __syncthreads(); y[t] = a[31 - t];";
    caught(shared, ["31", "32"], [1, 32], Status::LaunchFailed, "read of unwritten memory");
}

#[test]
fn races_on_global_memory() {
    let status = Status::LaunchFailed;
    caught("y[FAULT] = 1;", ["0", "blockIdx.x"], [2, 1], status, "race with a write by thread 0 of block");
    caught("x[t] = x[t + FAULT] + 1;", ["1", "32"], [1, 32], status, "race with a");
    caught(
        "T v = x[0]; __syncthreads(); if (blockIdx.x == 1) x[FAULT] = v + 1;",
        ["0", "1"],
        [3, 1],
        status,
        "race with a",
    );
    caught("((char*)y)[t / FAULT] = t;", ["2", "1"], [1, 32], status, "race with a write");
    // Both lanes have read before either goes on, so the writer's own read must not hide the other's.
    let after_a_shuffle = "T v = __shfl_sync(3, x[0], 0); if (t == 0) x[FAULT] = v + 1;";
    caught(after_a_shuffle, ["0", "1"], [1, 2], status, "race with a read by thread 1");
}

#[test]
fn a_missing_barrier() {
    let body = "__shared__ T a[64]; a[t] = x[t]; __syncthreads(); T v = a[63 - t]; FAULT; a[t] = v; __syncthreads(); y[t] = a[t ^ 1];";
    caught(body, ["", "__syncthreads()"], [1, 64], Status::LaunchFailed, "of shared variable");
}

#[test]
fn divergent_barriers() {
    let status = Status::LaunchFailed;
    caught(
        "if (t >= FAULT) return; __syncthreads(); y[t] = 1;",
        ["63", "64"],
        [1, 64],
        status,
        "divergent barrier: thread 63 has ended",
    );
    let two = "if (t < FAULT) { y[t] = 1; __syncthreads(); x[t] = 2; } else { __syncthreads(); y[t] = x[99]; }";
    caught(two, ["32", "64"], [1, 64], status, "waits at another");
}

#[test]
fn shuffles_with_absent_lanes() {
    let status = Status::LaunchFailed;
    caught(
        "if (t < 16) y[t] = __shfl_xor_sync(FAULT, x[t], 1);",
        ["~0u", "0xffff"],
        [1, 32],
        status,
        "absent lane 16, which its mask names",
    );
    caught("if (t < 16) y[t] = __shfl_xor_sync(0xffff, x[t], FAULT);", ["16", "8"], [1, 32], status, "leaves out");
}

#[test]
fn a_kernel_that_never_ends() {
    caught(
        "for (unsigned i = 0; i != FAULT; i += 2) if (x[i % 2] != 0) y[0] = i;",
        ["(x[5] == 0)", "4"],
        [1, 1],
        Status::LaunchTimeout,
        "still running",
    );
}

#[test]
fn an_unknown_instruction() {
    for (body, opcode) in [("y[t] = __expf(x[t]);", "ex2.approx"), ("asm volatile(\"membar.gl;\");", "membar.gl")] {
        let Some(ptx) = compile("float", body) else { return };
        assert_fault(
            Rig::new(Settings::default()).load(&ptx),
            Status::InvalidPtx,
            &["kernel k", opcode, "does not know"],
        );
    }
}

#[test]
fn the_seed_decides_the_order_of_threads() {
    let Some(ptx) = compile("int", "y[0] = t;") else { return };
    let report = |seed| {
        let mut rig = Rig::new(Settings { seed, ..Settings::default() });
        rig.start(&ptx, [50, 50], &[0], 1).and_then(|_| rig.wait()).unwrap_err()
    };
    assert_eq!(report(1), report(1));
    assert_ne!(report(1), report(2));
}
