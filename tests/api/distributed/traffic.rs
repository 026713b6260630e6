//! Holds the bytes that members send to the model of `docs/distributed.md`.

use lockstride::{
    DType, Device, Generator, Result,
    autograd::Var,
    distributed::{Group, Sharded, ShardedSparse},
};

use super::{banded, normal, on};
use crate::{Outcome, common::Random, support::Coo};

crate::tests![
    a_weights_gradient_sends_what_the_model_says,
    a_reduction_sends_its_lanes,
    a_sparse_product_sends_the_rows_that_are_needed
];

/// The bytes that `work` sends.
fn sent<T>(group: &Group, work: impl FnOnce() -> Result<T>) -> Result<usize> {
    let before = group.bytes_sent();
    work().map(|_| (group.bytes_sent() - before) as usize)
}

/// The bytes that a member sends in one agreement.
fn agreement(members: usize) -> usize {
    56 * members.next_power_of_two().ilog2() as usize
}

fn a_weights_gradient_sends_what_the_model_says(device: &Device) -> Outcome {
    let weight = Var::new(normal(&[64, 64], 1, device)?)?;
    let size = 4 * weight.numel();
    for members in [2, 4, 8, 64] {
        let found = on(members, device, |group| {
            let x = Sharded::randn([1024 * members, 64], 0, DType::F32, &mut Generator::new(2), group)?;
            let loss = Sharded::constant(&x).matmul(&weight)?.sum((), false)?;
            sent(group, || loss.backward())
        })?;
        let (others, chain) = (size / members * (members - 1), members.min(4));
        let model = |rank: usize| {
            others + if rank % chain == chain - 1 { others } else { size } + (chain + 2) * agreement(members)
        };
        assert_eq!(found, Vec::from_iter((0..members).map(model)));
        assert!(
            found.iter().all(|&bytes| bytes <= 2 * 2 * others),
            "a ring all-reduce sends {}, and these {found:?}",
            2 * others
        );
    }
    Ok(())
}

fn a_reduction_sends_its_lanes(device: &Device) -> Outcome {
    let found = on(2, device, |group| {
        let x = Sharded::randn([1, 1024, 10], 1, DType::F32, &mut Generator::new(2), group)?;
        Ok([
            sent(group, || x.sum([0, 1], false))? - 5 * agreement(2),
            sent(group, || x.amax([0, 1], false))? - 4 * agreement(2),
        ])
    })?;
    assert_eq!(found, [[32 * 40 + 20, 40], [20 + 20, 40]]);
    Ok(())
}

fn a_sparse_product_sends_the_rows_that_are_needed(device: &Device) -> Outcome {
    let scattered = Coo::<f32>::with_rows([1, 900, 900], &mut Random(1), |row| row % 3).upload(device)?.select(0, 0)?;
    for (whole, members) in [(&banded(900, 40, device)?, 3), (&scattered, 2), (&scattered, 5)] {
        let [rows, columns] =
            [0, 1].map(|dim| whole.indices().and_then(|indices| indices.select(0, dim)?.to_vec::<i64>()));
        let entries =
            Vec::from_iter(rows?.into_iter().zip(columns?).map(|(row, column)| (row as usize, column as usize)));
        on(members, device, |group| {
            let (a, x) = (
                ShardedSparse::from_whole(whole, 0, group)?,
                Sharded::from_whole(&normal(&[900, 64], 2, device)?, 0, group)?,
            );
            let owner = |row: &usize| a.ranges().iter().position(|range| range.contains(row));
            let lent = entries
                .iter()
                .filter(|(row, column)| x.ranges()[group.rank()].contains(column) && owner(row) != Some(group.rank()));
            let needed =
                4 * 64 * std::collections::BTreeSet::from_iter(lent.map(|(row, column)| (owner(row), column))).len();
            let [first, again] = [sent(group, || a.matmul(&x))?, sent(group, || a.matmul(&x))?];
            assert_eq!(again, needed + 2 * agreement(members));
            assert!(again < first && first * 10 <= needed * 11, "{first} and {again} for {needed}");

            // A transpose is redistributed once.
            assert!(sent(group, || a.t())? > 1000);
            assert_eq!(sent(group, || a.t())?, agreement(members));
            Ok(())
        })?;
    }
    Ok(())
}
