//! Faults are planted in the real shaders, kernels and planner, and the default suites must catch each.

use std::{path::Path, time::Duration};

use crate::{
    Backend, Device, backends,
    conformance::{
        case,
        matrix::Matrix,
        subject::{Setting, Subject, Verdict},
        suites::built_in,
    },
    testing::{
        optional,
        seam::{self, Fault},
    },
};

/// Runs the cases whose names start with `prefix` until one fails. Its message must contain `mentions`.
fn catches(backend: Backend, fault: Fault, prefix: &str, mentions: &str) {
    let Some(subject) = subject(backend) else { return };
    static SUITES: std::sync::LazyLock<Vec<crate::conformance::suites::Suite>> =
        std::sync::LazyLock::new(|| built_in(0, false));
    let cases = SUITES.iter().flat_map(|suite| &suite.cases).filter(|case| case.name.starts_with(prefix));
    let judge = |case| {
        let want = Subject::reference().observe(case, Path::new(""), Setting::default()).0;
        match seam::with(fault, || subject.judge(case, Path::new(""), Some(&want)).0) {
            Verdict::Failed(flaw) => Some(flaw.message),
            _ => None,
        }
    };
    let message = { cases }.find_map(judge).unwrap_or_else(|| panic!("{fault:?} went unseen"));
    assert!(message.contains(mentions), "{fault:?}: {message}");
}

/// Opens a separate device with its own compiled kernels, so that no other test gets a faulty one.
fn subject(backend: Backend) -> Option<Subject> {
    let executor = optional(&backend.to_string(), Device::list(backend).and_then(|_| backends::open(backend, 0)))?;
    Some(Subject::new(&Device::list(backend).unwrap()[0], executor))
}

macro_rules! faults {
    ($backend:ident: $($name:ident: $fault:expr, $prefix:literal, $mentions:literal;)+) => {$(
        #[test]
        fn $name() {
            catches(Backend::$backend, $fault, $prefix, $mentions);
        }
    )+};
}

faults! { Cpu:
    a_sum_that_depends_on_the_number_of_threads: Fault::LastTaskLostOnThreeThreads, "sum/f32", "element [";
    a_running_sum_that_does: Fault::LastTaskLostOnThreeThreads, "cumsum/f32", "element [";
    a_dense_product_that_does: Fault::LastTaskLostOnThreeThreads, "matmul/f32", "element [";
    a_sparse_product_that_does: Fault::LastTaskLostOnThreeThreads, "bmm/f64/many", "element [";
}

#[cfg(feature = "wgpu")]
mod wgpu {
    use super::{Fault::*, *};

    /// The sum sees the product's exact value.
    const FUSED: Fault = Source(
        "let v4 = add_f32(v2, v3);",
        "let v4 = f64_to_f32(soft_add_f64(soft_mul_f64(f32_to_f64(v0), f32_to_f64(v1)), f32_to_f64(v3)));",
    );
    const DROPPED: Fault =
        Source("while term < chunk.end {", "while term < min(chunk.end, max(launch.params.terms, 33u) - 1u) {");

    // The planner's faults are planted here, because wgpu keeps a stray access inside its buffer.
    faults! { Wgpu:
        an_ignored_offset: IgnoredOffset, "neg/f32", "element [";
        swapped_strides: SwappedStrides, "cumsum/f32/3x5x7/transposed", "element [";
        a_wrong_proof_of_alignment: FirstRowProvesAlignment, "contiguous/f32", "element [1, 0]";
        a_window_that_is_not_subtracted: AbsolutePositions, "contiguous/f32", "with small limits";
        a_lost_first_group: Source("(launch.first_group + group.x) * GROUP + lane", "group.x * GROUP + lane"), "contiguous/f64", "with small limits";
        a_fused_multiply_add: FUSED, "lazy/f32", "ulp apart";
        a_reordered_sum: Source("own = lane_totals(chunk, lane);", "own = lane_totals(chunk, min(LANES, chunk.end - chunk.first) - LANES_AT_ONCE - lane);"), "sum/f32", "ulp apart";
        a_pack_whose_lanes_are_reversed: Source("totals[at % RESULTS], own[at]);", "totals[at % RESULTS], own[WIDTH - 1u - at]);"), "sum/f32", "ulp apart";
        a_flushed_subnormal: Source("return v3;", "return select(v3, v3 & SIGN, (v3 & INFINITY_F32) == 0u);"), "mul/f32", "not 0x";
        a_dropped_last_term: DROPPED, "sum/i64", "apart";
        an_unwritten_empty_row: Source("    store_sums(at, destination.slot, sums);", "if start_of(piece) < end { store_sums(at, destination.slot, sums); }"), "bmm/f32/3x5x9", "0xfff5fff5";
        a_byte_store_that_hits_its_neighbours: Source("atomicXor(&out[own / per_word], placed_word(old ^ results[lane],", "atomicStore(&out[own / per_word], placed_word(results[lane],"), "faults/f32/bytes", "element [";
        a_tile_that_is_not_transposed: Source("array(tile_in0[position(at, EXTRA, 0u)])", "array(tile_in0[at.high.w % 33u * 33u + at.high.w / 33u])"), "contiguous/f32", "element [";
        a_list_that_ignores_its_window: Source("targets[piece - argument(PIECE_BASE)]", "targets[piece - argument(FIRST)]"), "bmm/f64/many", "with small limits";
        a_search_that_forgets_earlier_parts: Source("Results(passed + low)", "Results(low)"), "nonzero/u8/3x7x801", "with small limits";
        a_gather_that_trusts_its_part: Source("index.y == 0u && index.x < launch.params.terms", "true"), "gather/f32/32769", "with small limits";
    }

    #[test]
    #[ignore = "it needs a driver that flushes subnormals and whose fma is exact"]
    fn a_fused_product_that_is_screened_as_a_rounded_one() {
        let fault = Source("return screened(x, true);", "return screened(x, false);");
        catches(Backend::Wgpu, fault, "matmul/f32/fused/cancelling", "element [0, 0] is 0x00000000");
    }

    #[test]
    fn a_fuzzed_failure_shrinks_to_a_file_that_replays() {
        let (Some(faulty), Some(sound)) = (subject(Backend::Wgpu), subject(Backend::Wgpu)) else { return };
        let folder = tempfile::tempdir().unwrap();
        let mut matrix = Matrix::new(1, Some(folder.path().into()));
        matrix.add_subject(faulty.clone());
        let row = seam::with(IgnoredOffset, || matrix.fuzz(2, Duration::from_secs(600), &|_| ()));
        let finding = &row.results[1].findings[0];
        let small = case::read(Path::new(finding.file.as_ref().unwrap())).unwrap().remove(0);
        let is_short = small.steps[0]["data"].as_array().is_some_and(|data| data.len() <= 3);
        assert!(small.steps.len() <= 3 && is_short, "{} in {:?}", finding.message, small.steps);

        let replay = |subject: &Subject| subject.judge(&small, folder.path(), None).0;
        assert!(matches!(seam::with(IgnoredOffset, || replay(&faulty)), Verdict::Failed(_)));
        assert!(matches!(replay(&sound), Verdict::Passed));
    }
}

/// None of these leaves its allocation, which would end CUDA for the other tests too.
#[cfg(feature = "cuda")]
mod cuda {
    use super::{Fault::*, *};

    const FUSED: Fault = Source(
        "add_f32(v2, v3);",
        "__float_as_uint(__fmaf_rn(__uint_as_float(v0), __uint_as_float(v1), __uint_as_float(v3)));",
    );

    faults! { Cuda:
        a_fused_multiply_add: FUSED, "lazy/f32", "ulp apart";
        a_running_sum_in_place_of_blocks: Source("#define BLOCK 16u", "#define BLOCK 256u"), "bmm/f64/2x", "ulp apart";
        a_write_past_the_end: Source("store_totals(params, chunk, totals);", "store_totals(params, chunk, totals); if (item == 0) ((u32*)params.windows[0])[params.items] = 0;"), "sum/f32", "a guard was overwritten";
        a_write_before_the_start: Source("store_totals(params, chunk, totals);", "store_totals(params, chunk, totals); if (item == 0) ((u32*)params.windows[0])[-1] = 0;"), "sum/f32", "at byte -4";
        a_changed_input: Source("store_totals(params, chunk, totals);", "store_totals(params, chunk, totals); if (item == 0) ((u32*)params.windows[1])[params.start.places[1] + 30] = 0;"), "sum/f32/3x2x5/transposed", "position 31 of its storage";
        an_unstable_sort: Source("Cursor at = advance(chunk.at, params.loops[INNER].strides[0], number);\n        u32 rank", "Cursor at = advance(chunk.at, params.loops[INNER].strides[0], chunk.first + chunk.end - 1 - number);\n        u32 rank"), "argsort/u8/33x3", "element [";
        a_row_that_loses_the_blocks_of_later_threads: Source("sums = add(sums, slot(next / BLOCK));", ";"), "sparse/f32", "element [";
        a_batch_that_is_not_looked_up: Source("params.flags & SHARED ||", "true ||"), "bmm/f32/3x5x9", "element [1,";
        a_thin_product_that_adds_its_blocks_backwards: Source("wide[row][owner]);", "wide[row][GROUP - columns - owner + 2 * thread]);"), "dense/f32/1x", "ulp apart";
        a_tile_of_keys_that_is_ranked_unstably: Source("& (bit - 1));", "& ~(2 * bit - 1));"), "sorts/f32", "element [";
    }
}
