//! A fault in one member is an error in all, and never a hang.

use std::panic;

use lockstride::{
    DType, Device, Error, ErrorKind, Generator, Result, Tensor,
    autograd::Var,
    distributed::{Group, Sharded, ShardedSparse, Transport},
};

use super::{normal, on};
use crate::Outcome;

crate::tests![
    a_failure_names_its_rank_and_leaves_the_group_usable,
    members_that_disagree_send_no_data,
    a_member_that_leaves_or_panics_ends_the_others,
    a_broken_transport_closes_the_group,
    bad_arguments_fail_alike_in_all_members,
    a_gradient_that_would_miss_other_ranks_is_refused,
];

/// It takes 9 GB of memory.
pub const DEEP: &[crate::Test] = crate::listed![a_message_may_pass_two_to_the_31_bytes];

#[track_caller]
fn assert_says<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let why = outcome.err().expect("it must fail");
    assert!(why.kind() == kind && words.iter().all(|word| why.to_string().contains(word)), "{:?}: {why}", why.kind());
}

fn a_failure_names_its_rank_and_leaves_the_group_usable(device: &Device) -> Outcome {
    on(5, device, |group| {
        let (x, is_faulty) = (Sharded::from_whole(&normal(&[50], 1, device)?, 0, group)?, group.rank() == 3);
        let kind = |own| if is_faulty { own } else { ErrorKind::Distributed };
        let words = |cause| if is_faulty { vec![cause] } else { vec!["rank 3 failed", cause] };
        // The same failure twice must be reported twice.
        for _ in 0..2 {
            let index = Sharded::from_local(&Tensor::full(1, if is_faulty { 50i64 } else { 0 }, device)?, 0, group)?;
            assert_says(x.index_select(0, &index), kind(ErrorKind::Index), &words("index 50"));
            assert_says(x.map(|own| own.view(if is_faulty { 7 } else { 10 })), kind(ErrorKind::Shape), &words("view"));
        }
        // The others are in the middle of a call when they hear of it.
        let outcome = group.together(|| if is_faulty { Err(Error::custom("no luck")) } else { x.var(0, 1, false) });
        assert_says(outcome, kind(ErrorKind::Body), &words("no luck"));
        // An error that all have caught hides no later one, and nor do the others' attempts to go on.
        let outcome = group.together(|| {
            assert!(x.sum(5, false).is_err());
            if is_faulty {
                return Err(Error::custom("the disk is full"));
            }
            (0..group.rank()).for_each(|_| assert_says(x.to_whole(), ErrorKind::Distributed, &["the disk is full"]));
            Ok(())
        });
        assert_says(outcome, kind(ErrorKind::Body), &words("the disk is full"));
        assert_eq!(x.sum((), false)?.digest()?, normal(&[50], 1, device)?.sum((), false)?.digest()?);
        Ok(())
    })?;
    Ok(())
}

fn members_that_disagree_send_no_data(device: &Device) -> Outcome {
    type Call<'a> = &'a (dyn Fn(&Sharded, bool) -> Result<Tensor> + Sync);
    let joined = |x: &Sharded, shape: [usize; 2], dtype| {
        Sharded::from_local(&Tensor::zeros(shape, dtype, device)?, 0, x.group())?.to_whole()
    };
    let calls: [(Call<'_>, [&str; 2]); 6] = [
        (&|x, is_odd| joined(x, [9000, if is_odd { 3 } else { 2 }], DType::F32), ["[-1, 2]", "[-1, 3]"]),
        (&|x, is_odd| joined(x, [9000, 2], if is_odd { DType::I32 } else { DType::F32 }), ["F32", "I32"]),
        (&|x, is_odd| if is_odd { x.amax(0, false) } else { x.to_whole() }, ["to_whole", "amax"]),
        (&|x, is_odd| x.var(0, usize::from(is_odd), false), ["0, false", "1, false"]),
        (&|x, is_odd| x.map(|own| own.narrow(1, 0, 1 + usize::from(is_odd)))?.to_whole(), ["[0, 1]", "[0, 2]"]),
        (&|x, is_odd| x.dropout(0.5, &mut Generator::new(is_odd.into()))?.to_whole(), ["seed: 0", "seed: 1"]),
    ];
    for (call, [first, second]) in calls {
        let outcome = on(3, device, |group| {
            let x = Sharded::from_whole(&normal(&[30_000, 2], 1, device)?, 0, group)?;
            assert_says(
                call(&x, group.rank() == 2),
                ErrorKind::Distributed,
                &["disagree. Rank 0", first, "rank 2", second],
            );
            assert!(group.bytes_sent() < 6000, "{}", group.bytes_sent());
            x.to_whole()
        });
        assert_says(outcome, ErrorKind::Distributed, &["disagree"]);
    }
    Ok(())
}

fn a_member_that_leaves_or_panics_ends_the_others(device: &Device) -> Outcome {
    let run = |end: &(dyn Fn(&Group) + Sync)| {
        on(3, device, |group| {
            let x = Sharded::from_whole(&normal(&[50], 1, device)?, 0, group)?;
            if group.rank() == 1 {
                end(group);
            }
            assert_says(x.sum((), false), ErrorKind::Distributed, &["rank 1 has left"]);
            Ok(())
        })
    };
    assert_says(run(&Group::leave), ErrorKind::Distributed, &["rank 1 has left"]);
    let payload =
        panic::catch_unwind(panic::AssertUnwindSafe(|| run(&|_| panic::resume_unwind(Box::new(7))))).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7));
    Ok(())
}

/// Stands for rank 0 of 2, whose peer sends what it was sent, until the line breaks.
struct Echo {
    exchanges_left: usize,
}

impl Transport for Echo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        2
    }

    fn exchange(&mut self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        self.exchanges_left = self.exchanges_left.checked_sub(1).ok_or_else(|| Error::custom("connection reset"))?;
        receives[0].1.copy_from_slice(sends[0].1);
        Ok(())
    }
}

fn a_broken_transport_closes_the_group(device: &Device) -> Outcome {
    let group = Group::new(Echo { exchanges_left: 3 }, |_| Ok(device.clone()))?;
    let x = Sharded::from_whole(&normal(&[50], 1, device)?, 0, &group)?;
    for _ in 0..2 {
        assert_says(x.to_whole(), ErrorKind::Distributed, &["transport of rank 0", "connection reset"]);
    }
    Ok(())
}

fn bad_arguments_fail_alike_in_all_members(device: &Device) -> Outcome {
    let (whole, scalar) = (normal(&[6, 4], 1, device)?, normal(&[], 1, device)?);
    on(2, device, |group| {
        let (x, a) =
            (Sharded::from_whole(&whole, 0, group)?, ShardedSparse::from_whole(&whole.to_sparse()?, 1, group)?);
        assert_says(Sharded::from_whole(&scalar, 0, group), ErrorKind::Dim, &["scalar"]);
        assert_says(x.reshard(2), ErrorKind::Dim, &["[6, 4]"]);
        assert_says(x.sum(1, false), ErrorKind::Dim, &["inside `map`"]);
        assert_says(x.t()?.matmul(&whole), ErrorKind::Dim, &["matmul_across"]);
        assert_says(x.matmul_across(&x), ErrorKind::Shape, &["[6, 4]"]);
        assert_says(x.map(|own| own.sum((), false)), ErrorKind::Shape, &["must keep the split dimension"]);
        assert_says(x.zip(&x.t()?, |x, y| x.add(y)), ErrorKind::Shape, &["must have size 6"]);
        assert_says(x.zip(&whole.t()?, |x, y| x.add(y)), ErrorKind::Shape, &["[4, 6]"]);
        assert_says(x.index_select(0, &x), ErrorKind::Shape, &["vector"]);
        assert_says(a.matmul(&whole.t()?), ErrorKind::Dim, &["reshard"]);
        assert_says(a.values(), ErrorKind::Dim, &["reshard(0)"]);
        assert_says(a.reshard(0)?.with_values(&x), ErrorKind::Shape, &["[24]"]);
        assert_says(
            ShardedSparse::from_whole(&whole.select(0, 0)?.to_sparse()?, 0, group),
            ErrorKind::Shape,
            &["two dimensions"],
        );
        assert_says(
            on(1, device, |other| Sharded::from_whole(&whole, 0, other)?.t()?.matmul_across(&x)),
            ErrorKind::Argument,
            &["different groups"],
        );
        Ok(())
    })?;
    assert_says(on(3, device, |group| whole.view(if group.rank() == 2 { 5 } else { 24 })), ErrorKind::Shape, &["view"]);
    let captured =
        on(1, device, |group| device.capture(|| Sharded::from_whole(&whole, 0, group)?.sum((), false)).map(drop));
    assert_says(captured, ErrorKind::Capture, &["no messages"]);
    Ok(())
}

fn a_gradient_that_would_miss_other_ranks_is_refused(device: &Device) -> Outcome {
    let (whole, bias) = (Var::new(normal(&[6, 4], 1, device)?)?, Var::new(normal(&[4], 2, device)?)?);
    on(2, device, |group| {
        let (x, _) = (Sharded::from_whole(&whole, 0, group)?, Sharded::from_local(&bias, 0, group)?);
        for (other, from) in [(bias.exp()?, "Var::new"), (x.mean(0, false)?, "mean")] {
            assert_says(x.map(|own| own.add(&other)), ErrorKind::Gradient, &[from, "zip"]);
            assert_says(Sharded::from_local(&x.local().add(&other)?, 0, group), ErrorKind::Gradient, &[from]);
            assert!(x.map(|own| own.add(other.detach())?.mul(x.local()))?.local().requires_grad());
        }
        Ok(())
    })?;
    Ok(())
}

/// With the feature `mpi` it starts itself again under `mpiexec`.
fn a_message_may_pass_two_to_the_31_bytes(device: &Device) -> Outcome {
    let body = |group: &Group| {
        let (rows, row) = ((1 << 21) + 1, Tensor::arange(1 << 8, DType::I32, device)?);
        let own = if group.rank() == 0 { rows } else { 0 };
        let whole =
            Sharded::from_local(&(Tensor::arange(own, DType::I32, device)?.unsqueeze(1)? + &row).eval()?, 0, group)?
                .to_whole()?;
        assert!(
            (whole - Tensor::arange(rows, DType::I32, device)?.unsqueeze(1)?).eq(row).all((), false)?.item::<bool>()?
        );
        assert_eq!(group.bytes_sent() > 1 << 31, group.rank() == 0);
        Ok(())
    };
    #[cfg(feature = "mpi")]
    if std::env::var_os("PMI_RANK").is_some() {
        return Ok(body(&Group::mpi(|_| Ok(device.clone()))?)?);
    } else {
        let mut mpiexec = std::process::Command::new("mpiexec");
        mpiexec
            .args(["-n", "2"])
            .arg(std::env::current_exe()?)
            .args(["--exact", "cpu::distributed::faults::a_message_may_pass_two_to_the_31_bytes"]);
        let done = mpiexec.output()?;
        assert_eq!(String::from_utf8_lossy(&done.stdout).matches(" 1 passed").count(), 2, "{done:?}");
    }
    Ok(on(2, device, body).map(drop)?)
}
