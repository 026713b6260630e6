//! Tests of tickets, and of deferred index checks.

use lockstride::{
    DType, Device, ErrorKind as Kind, Generator, Tensor, defer_checks,
    kernel::Kernel,
    profile::{self, Kind as Spent},
};

use crate::{Outcome, errors::refused, support::vector};

crate::tests![
    a_ticket_is_polled_waited_for_or_awaited,
    each_ticket_reports_its_own_work,
    valid_indices_give_the_same_bits_without_a_wait,
    a_wrong_index_is_reported_once_at_the_next_wait,
    pending_checks_are_bounded,
    a_kernel_reports_at_the_next_wait,
];

fn a_ticket_is_polled_waited_for_or_awaited(device: &Device) -> Outcome {
    let x = Tensor::zeros(100, DType::I32, device)?;
    let queue = || (0..20).try_for_each(|_| x.add_(1)).and_then(|()| device.ticket());
    let ticket = queue()?;
    while !ticket.is_done()? {
        std::thread::yield_now();
    }
    assert!(ticket.is_done()?);
    let (earlier, later) = (queue()?, queue()?);
    later.wait()?;
    assert!(earlier.is_done()?);
    let ticket = queue()?;
    std::thread::spawn(|| pollster::block_on(ticket)).join().unwrap()?;
    drop(queue()?);
    assert_eq!(x.to_vec::<i32>()?, [100; 100]);
    Ok(())
}

fn each_ticket_reports_its_own_work(device: &Device) -> Outcome {
    let (table, index) = (Tensor::arange(40, DType::I32, device)?, vector(&[0], device)?);
    let mut lookup = device.capture(|| table.index_select(0, &index))?;
    let mut queue = |at: i32| index.fill_(at).and_then(|()| lookup.replay()).and_then(|_| device.ticket());
    let (before, wrong, after) = (queue(1)?, queue(40)?, queue(2)?);
    before.wait()?;
    refused(wrong.wait(), Kind::Index, "Ticket::wait", "index 40");
    after.wait()?;
    // The report of a ticket that is dropped goes to the next wait, and a sort is none.
    drop(queue(41)?);
    drop(table.argsort(0, true)?);
    refused(device.release_cache(), Kind::Index, "release_cache", "index 41");
    Ok(device.synchronize()?)
}

fn valid_indices_give_the_same_bits_without_a_wait(device: &Device) -> Outcome {
    let generator = &mut Generator::new(1);
    let most = if device.info().is_simulated { 700 } else { 70_000 };
    // The runs of one index are short, longer than a piece, and longer than a piece of pieces.
    for (count, size, dtype) in [(1, 1, DType::F32), (40, 90, DType::F16), (600, 2, DType::F64), (most, 1, DType::F32)]
    {
        let indices = Tensor::randint(0, size, count, DType::I32, generator, device)?;
        let [table, source] = [size, count].map(|rows| Tensor::randn([3, rows], dtype, generator, device));
        let (table, source) = (table?, source?);
        let results = || {
            let sums = table.copy()?;
            sums.index_add_(1, &indices, &source)?;
            Ok([sums, table.index_select(1, &indices)?, table.gather(1, &indices.expand([2, count])?)?])
        };
        let (deferred, profile) = profile::record(|| defer_checks(results))?;
        assert!(
            profile.entries().iter().all(|entry| !matches!(entry.kind, Spent::Download | Spent::Upload)),
            "{profile}"
        );
        for (deferred, eager) in deferred.iter().zip(results()?) {
            assert_eq!(deferred.digest()?, eager.digest()?, "{count} indices below {size}");
        }
    }
    Ok(())
}

fn a_wrong_index_is_reported_once_at_the_next_wait(device: &Device) -> Outcome {
    let (table, right) = (vector(&[10f32, 20., 30.], device)?, vector(&[1i64, 2], device)?);
    for (wrong, nearest) in [(3, 30.), (-1, 10.), (i64::MIN, 10.)] {
        let indices = vector(&[1, wrong], device)?;
        // Later valid indices on the same line must not hide it.
        let taken = defer_checks(|| [&indices, &right].map(|indices| table.index_select(0, indices)));
        std::thread::scope(|scope| scope.spawn(|| device.synchronize()).join().unwrap())?;
        let [taken, _] = taken;
        let (taken, message) = (taken?, format!("index {wrong} is outside dimension 0 of shape [3]"));
        refused(taken.to_vec::<f32>(), Kind::Index, "to_vec", &message);
        assert_eq!(taken.to_vec::<f32>()?, [20., nearest]);

        defer_checks(|| table.index_add_(0, &indices, &taken))?;
        refused(device.synchronize(), Kind::Index, "synchronize", &format!("`index_add_` at {}", file!()));
        assert_eq!(table.to_vec::<f32>()?, [10., 20., 30.]);

        _ = defer_checks(|| table.gather(0, &indices).and(table.gather(0, &indices)))?;
        refused(device.ticket()?.wait(), Kind::Index, "Ticket::wait", "1 later checks failed too");
        device.synchronize()?;
    }
    refused(defer_checks(|| table.narrow(0, 0, 0)?.gather(0, &right)), Kind::Index, "gather", "whose size is 0");
    Ok(())
}

/// Each new shape needs a record of its own, so a thread that never waits is made to.
fn pending_checks_are_bounded(device: &Device) -> Outcome {
    let (table, index) = (Tensor::zeros(1, DType::U8, device)?, vector(&[-7], device)?);
    let failed = defer_checks(|| {
        (1..1000).find_map(|len| table.expand(len).and_then(|table| table.gather(0, &index)).err().zip(Some(len)))
    });
    let (error, len) = failed.ok_or("nothing was reported")?;
    assert!(len == 257 && error.to_string().contains("255 later checks"), "{len}: {error}");
    Ok(device.synchronize()?)
}

/// `y[i] = x[i + shift]`.
pub fn shifting() -> lockstride::Result<Kernel> {
    let builder = Kernel::builder("shift")
        .scalar("shift", DType::I32)
        .input("x", DType::F32, 1)
        .output("y", DType::F32, 1)
        .wgsl("y_set(id.x, x_get(id.x + u32(shift)));")
        .cpu(|work| {
            let (shift, x, y) = (work.scalar::<i32>("shift")?, work.input::<f32, 1>("x")?, work.output::<f32, 1>("y")?);
            work.ids().for_each(|[i, _, _]| y.set([i], x.get([i + shift as usize])));
            Ok(())
        });
    // SAFETY: it touches memory through the accessors alone, and each thread writes its own element.
    unsafe { builder.cuda("y.set(id.x, x.get(id.x + shift));") }.build()
}

fn a_kernel_reports_at_the_next_wait(device: &Device) -> Outcome {
    let (kernel, x, y) = (shifting()?, vector(&[1f32, 2., 3.], device)?, Tensor::zeros(2, DType::F32, device)?);
    defer_checks(|| [5, 1].into_iter().try_for_each(|shift| kernel.launch(2, &[&shift, &x, &y])))?;
    refused(y.to_vec::<f32>(), Kind::Index, "to_vec", "kernel `shift`: index 6 is out of range for dimension 0 of `x`");
    assert_eq!(y.to_vec::<f32>()?, [2., 3.]);
    Ok(())
}
