//! Tests the errors that mistakes in a custom kernel give.

use std::panic::{self, AssertUnwindSafe};

use super::*;

#[track_caller]
fn assert_error<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, mentions: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && mentions.iter().all(|part| error.to_string().contains(part)), "{error}");
}

pub(super) fn indices_out_of_range(device: &Device) -> Outcome {
    let kernel = |policy| {
        let builder =
            Kernel::builder("stencil").input("x", DType::I32, 2).output("y", DType::I32, 1).out_of_range(policy);
        let builder = builder.scalar("by", DType::I32).scalar("far", DType::I32).cpu(|work| {
            let (x, y) = (work.input::<i32, 2>("x")?, work.output::<i32, 1>("y")?);
            let [by, far] = [work.scalar::<i32>("by")? as isize, work.scalar::<i32>("far")? as isize];
            work.ids().for_each(|[i, ..]| y.set([i], x.get([0, i.wrapping_add_signed(by)]) + 10 * x.at(far)));
            Ok(())
        });
        with_bodies(
            builder,
            "y_set(id.x, x_get(0, id.x + u32(by)) + 10 * x_at(far));",
            "y.set(id.x, x.get(0, int(id.x) + by) + 10 * x.at(far));",
        )
    };
    let (strict, lenient) = (kernel(OutOfRange::Error)?, kernel(OutOfRange::Ignore)?);
    let storage = vector(&[9, 1, 2, 3, 9], device)?;
    let x = storage.narrow(0, 1, 3)?.unsqueeze(0)?;
    for (threads, by, far, want, mentions) in [
        (3, 2, 0, [13, 10, 10], "index 4 is out of range for dimension 1 of `x`, of shape [1, 3]"),
        (3, -1, 2, [30, 31, 32], "(or -1, if it wrapped around)"),
        (3, 0, -1, [1, 2, 3], "offset -1 leads outside `x`"),
        (3, 0, 3, [1, 2, 3], "offset 3 leads outside `x`"),
        (700, 0, 0, [11, 12, 13], "index 699 is out of range for dimension 1 of `x`"),
    ] {
        for kernel in [&strict, &lenient] {
            let y = vector(&[-1; 5], device)?;
            let outcome = kernel.launch(threads, &[&x, &y.narrow(0, 1, 3)?, &by, &far]);
            if std::ptr::eq(kernel, &strict) {
                assert_error(outcome, ErrorKind::Index, &["`stencil`", mentions])
            } else {
                outcome?
            }
            assert_eq!(y.to_vec::<i32>()?, [&[-1][..], &want, &[-1]].concat());
        }
    }
    let empty = vector::<i32>(&[], device)?;
    assert_error(strict.launch(1, &[&x, &empty, &0, &0]), ErrorKind::Index, &["index 0", "dimension 0 of `y`"]);
    Ok(strict.launch(3, &[&x, &vector(&[0; 3], device)?, &0, &2])?)
}

pub(super) fn compile_errors_name_the_line(device: &Device) -> Outcome {
    let y = Tensor::zeros(1, DType::F32, device)?;
    let launch = |header: &str, body: &str| {
        let builder = Kernel::builder("broken").input("x", DType::F32, 1).output("y", DType::F32, 1);
        // SAFETY: none of them compiles.
        let builder = unsafe { builder.wgsl_header(header).wgsl(body).cuda_header(header).cuda(body) };
        builder.build()?.launch(1, &[&y.copy()?, &y])
    };
    let mistakes: &[(&str, &str, &[&str])] = match device.backend() {
        Backend::Cpu => &[("", "", &["no body"])],
        Backend::Wgpu => &[
            (
                "",
                "let a = 1.0;\n    y_set(0, typo);\n",
                &["line 2 of the WGSL body", "`typo`", "   2 | y_set(0, typo);\n     |          ^"],
            ),
            ("", "// é\nlet i = 1i;\ny_set(i, 1.0);", &["line 3 of the WGSL body"]),
            ("", "\nx_set(0, 1.0);", &["line 2 of the WGSL body", "x_set"]),
            ("", "y_set(0, exact_exp_i32(1));", &["line 1 of the WGSL body", "exact_exp_i32"]),
            ("", "if true {\ny_set(0, 1.0);\n", &["line 2 of the WGSL body"]),
            ("\n\nfn f() -> f32 { return 1u; }", "y_set(0, f());", &["line 3 of the WGSL header"]),
            (
                "// fn max\nfn f() { let min = 1; }\nvar<private> /* a */ sqrt: f32;",
                "",
                &["line 3 of the WGSL header", "`sqrt`"],
            ),
            ("", &format!("{}y_set(0, typo);", " ".repeat(70_000) + ";"), &["line 1 of the WGSL body", "typo);\n"]),
            ("fn f() {\n", "y_set(0, 1.0);", &["line 1 of the WGSL header"]),
        ],
        _ => &[
            (
                "",
                "float a = 1;\n    y.set(0, typo);\n",
                &["line 2 of the CUDA body", "\"typo\"", "   2 | y.set(0, typo);"],
            ),
            ("", "\n\ny.set(0, x.get(1, 2));", &["line 3 of the CUDA body", "one index for each dimension"]),
            ("", "\nx.set(0, 1.0);", &["line 2 of the CUDA body"]),
            ("", "if (true) {\ny.set(0, 1);\n", &["line 2 of the CUDA body"]),
            ("", "y.set(0.5, 1);", &["line 1 of the CUDA body", "must be an integer"]),
            ("\n#include <missing.h>", "", &["line 2 of the CUDA header", "missing.h"]),
        ],
    };
    for (header, body, mentions) in mistakes {
        let (kind, place) = match device.backend() {
            Backend::Cpu => (ErrorKind::MissingBody, "`broken`"),
            _ => (ErrorKind::Compile, file!()),
        };
        assert_error(launch(header, body), kind, &[mentions, &[place][..]].concat());
    }
    assert_eq!(y.add(1)?.to_vec::<f32>()?, [1.], "the device still works");
    Ok(())
}

/// Or a later release would break a user's kernel by gaining a function.
pub(super) fn no_name_of_ours_is_in_the_way(device: &Device) -> Outcome {
    let builder = Kernel::builder("main").output("field", DType::I32, 0).scalar("params", DType::I32).cpu(|work| {
        work.output("field")?.set([], work.scalar::<i32>("params")? + 3);
        Ok(())
    });
    let builder = builder.wgsl_header(
        "const launch = 1; const THREADS = 2; fn add_f32(word: i32) -> i32 { return word + launch + THREADS; }",
    );
    let header =
        "enum { FUNCTION = 1, THREADS = 2 }; __device__ int add_f32(int word) { return word + FUNCTION + THREADS; }";
    // SAFETY: it only adds.
    let builder = unsafe { builder.cuda_header(header) };
    let kernel =
        with_bodies(builder, "let id = params; field_set(add_f32(id));", "int id = params; field.set(add_f32(id));")?;
    let y = Tensor::zeros((), DType::I32, device)?;
    kernel.launch(1, &[&y, &4])?;
    assert_eq!(y.item::<i32>()?, 7);
    Ok(())
}

pub(super) fn bad_descriptions_and_arguments(device: &Device) -> Outcome {
    use ErrorKind::{Argument, Limit, Shape};
    let builder = || Kernel::builder("k").output("y", DType::F32, 1).cpu(|_| Ok(()));
    let many = |count, add: fn(Builder, String) -> Builder| (0..count).map(|at| format!("p{at}")).fold(builder(), add);
    for (builder, kind, mention) in [
        (Kernel::builder("a b"), Argument, "\"a b\" is no name"),
        (builder().scalar("", DType::F32), Argument, "\"\" is no name"),
        (builder().scalar("y", DType::F32), Argument, "`y` is taken"),
        (builder().scalar("id", DType::F32), Argument, "`id` is taken"),
        (builder().scalar("exact_add_f32", DType::F32), Argument, "reserved"),
        (builder().input("x", DType::F32, 9), Limit, "9 dimensions"),
        (many(7, |builder, name| builder.input(name, DType::U8, 1)), Limit, "8 tensors"),
        (many(33, |builder, name| builder.scalar(name, DType::U8)), Limit, "33 scalars"),
        (builder().workgroup([16, 17]), Limit, "272 threads"),
        (builder().workgroup([0, 1]), Argument, "no threads"),
        (builder().workgroup(-1), Shape, "[-1]"),
        (Kernel::builder("k").wgsl(""), Argument, "no `output`"),
        (Kernel::builder("k").output("y", DType::F32, 1), Argument, "no body"),
    ] {
        assert_error(builder.build(), kind, &[mention]);
    }

    let (kernel, y) = (builder().scalar("n", DType::U8).build()?, Tensor::zeros(2, DType::F32, device)?);
    assert_error(kernel.launch(1, &[&y]), Argument, &["2 arguments (y, n), not 1"]);
    assert_error(kernel.launch(1, &[&1, &1]), Argument, &["`y` takes a tensor"]);
    assert_error(kernel.launch(1, &[&y, &y]), Argument, &["`n` takes a number"]);
    assert_error(kernel.launch(1, &[&y, &256]), ErrorKind::DType, &["`n`", "256"]);
    assert_error(kernel.launch(1, &[&y.to_dtype(DType::F64)?, &1]), ErrorKind::DType, &["`y` takes f32, not f64"]);
    assert_error(kernel.launch(1, &[&y.unsqueeze(0)?, &1]), Shape, &["`y` takes 1 dimensions", "[1, 2]"]);
    assert_error(kernel.launch(1, &[&y.narrow(0, 0, 1)?.expand(1u64 << 32)?, &1]), Limit, &["`y`"]);
    assert_error(kernel.launch([1, 1, 1, 1], &[&y, &1]), Shape, &["at most 3"]);
    assert_error(kernel.launch([u32::MAX; 3], &[&y, &1]), Limit, &["in all"]);
    Ok(())
}

pub(super) fn a_cpu_body_that_fails(device: &Device) -> Outcome {
    let y = Tensor::zeros(1000, DType::F32, device)?;
    let launch = |body: Box<dyn Fn(&lockstride::kernel::Work<'_>) -> lockstride::kernel::BodyResult + Send + Sync>| {
        Kernel::builder("k").output("y", DType::F32, 1).cpu(body).build()?.launch(1000, &[&y])
    };
    let wrong_role = launch(Box::new(|work| Ok(work.input::<f32, 1>("y").map(drop)?)));
    assert_error(wrong_role, ErrorKind::Argument, &["`y` is an output of f32 with 1 dimensions, not an input"]);
    assert_error(launch(Box::new(|work| Ok(work.scalar::<f32>("z").map(drop)?))), ErrorKind::Argument, &["`z`"]);

    assert_error(launch(Box::new(|_| Err("too cold".into()))), ErrorKind::Body, &["`k`: too cold"]);

    // Each of these would deadlock.
    let captured = y.alias();
    let reentered = launch(Box::new(move |_| {
        let device = captured.device();
        device.set_memory_limit(device.memory_limit());
        assert!(captured.to_string().contains("cannot call") && device.arithmetic(DType::F32).to_string() == "native");
        Ok(captured.add(1).map(drop)?)
    }));
    assert_error(reentered, ErrorKind::InUse, &["cannot call lockstride"]);

    let unwound = panic::catch_unwind(AssertUnwindSafe(|| launch(Box::new(|_| panic::resume_unwind(Box::new(7))))));
    assert_eq!(unwound.unwrap_err().downcast_ref(), Some(&7));
    assert_eq!(y.add(1)?.sum((), false)?.item::<f32>()?, 1000.0);
    Ok(())
}
