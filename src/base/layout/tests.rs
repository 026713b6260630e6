//! Property tests of layouts. Each rule is checked against the elements' positions, enumerated by brute force.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::Layout;
use crate::ErrorKind;

fn positions(layout: &Layout) -> Vec<i128> {
    if layout.numel() == 0 {
        return Vec::new();
    }
    layout.dims().iter().fold(vec![layout.offset as i128], |starts, &(size, stride)| {
        starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
    })
}

fn step(layout: &Layout, op: u8, [a, b, c, d]: [i128; 4]) -> crate::Result<Layout> {
    match op {
        0 => layout.transpose(a, b),
        1 => layout.slice(a, (b != 0).then_some(b), (c != 0).then_some(c), d),
        2 => layout.slice(a, None, None, d),
        3 => layout.narrow(a, b, c),
        4 => layout.select(a, b),
        5 => layout.unsqueeze(a),
        6 => layout.squeeze(&[a]),
        7 => layout.diagonal(a, b, c),
        8 => layout.unfold(a, b, c),
        9 => layout.movedim(&[a], &[b]),
        10 => layout.view(&[a, b, -1]),
        11 => layout.permute(&[a, b, c]),
        _ => layout.expand(&[&[a][..], &vec![-1; layout.rank()]].concat()),
    }
}

/// A view reached by random steps, and the size of its storage.
fn views(argument: impl Strategy<Value = i128>) -> impl Strategy<Value = (Layout, usize)> {
    let steps = prop::collection::vec((0..13u8, prop::array::uniform4(argument)), 0..12);
    (prop::collection::vec(1..6i128, 0..5), steps).prop_map(|(shape, steps)| {
        let base = Layout::row_major(&shape).unwrap();
        let capacity = base.numel();
        (steps.into_iter().fold(base, |layout, (op, args)| step(&layout, op, args).unwrap_or(layout)), capacity)
    })
}

/// A shape of `numel` elements.
fn factored(mut numel: usize, picks: &[usize]) -> Vec<usize> {
    let mut shape = Vec::new();
    for pick in picks {
        let divisors: Vec<_> = (1..=numel).filter(|&divisor| numel.is_multiple_of(divisor)).collect();
        shape.push(divisors[pick % divisors.len()]);
        numel /= shape[shape.len() - 1];
    }
    shape.push(numel);
    shape
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_view_exists_exactly_when_strides_can_express_it(
        (layout, _) in views(-3..4i128),
        picks in prop::collection::vec(0..12usize, 0..4),
    ) {
        let old = positions(&layout);
        if old.is_empty() {
            return Ok(());
        }
        // The only strides that can work are those between the first element and its neighbours.
        let mut only = Layout::packed(factored(old.len(), &picks).into(), (0..=picks.len()).rev());
        only.offset = layout.offset;
        for stride in &mut only.strides {
            *stride = old.get(*stride as usize).map_or(0, |next| next - old[0]) as isize;
        }
        let found = layout.regroup(only.shape()).ok().map(|view| positions(&view));
        prop_assert_eq!(found, (positions(&only) == old).then_some(old));
    }

    #[test]
    fn contiguity_and_span_follow_from_the_positions((layout, _) in views(-3..4i128)) {
        let all = positions(&layout);
        prop_assert_eq!(layout.is_contiguous(), all.windows(2).all(|pair| pair[1] == pair[0] + 1));
        let span = all.iter().min().zip(all.iter().max()).map_or(0..0, |(&low, &high)| low as usize..high as usize + 1);
        prop_assert_eq!(layout.span(), span);
    }

    #[test]
    fn a_dense_layout_fills_its_storage((layout, _) in views(-3..4i128)) {
        let mut all = positions(&layout.to_dense());
        all.sort_unstable();
        prop_assert_eq!(all, (0..layout.numel() as i128).collect::<Vec<_>>());
    }

    #[test]
    fn overlap_follows_from_the_positions(
        dims in prop::collection::vec((1..5i128, -7..8i128), 0..4),
        others in prop::collection::vec((1..5i128, -7..8i128), 0..3),
        offset in 90..110i128,
    ) {
        let (layout, other) = (Layout::from_dims(&dims, 100)?, Layout::from_dims(&others, offset)?);
        let distinct: BTreeSet<_> = positions(&layout).into_iter().collect();
        prop_assert_eq!(layout.overlaps_itself()?, distinct.len() < layout.numel());
        prop_assert!(layout.may_overlap(&other) || !positions(&other).iter().any(|at| distinct.contains(at)));

        let (untangled, mask) = layout.untangled()?;
        let kept = positions(&untangled).into_iter().zip(mask.unwrap_or(vec![true]).into_iter().cycle());
        prop_assert!(!untangled.overlaps_itself()?);
        prop_assert_eq!(kept.filter_map(|(at, kept)| kept.then_some(at)).collect::<BTreeSet<_>>(), distinct);
    }

    #[test]
    fn no_argument_overflows_or_leaves_the_storage(
        (layout, capacity) in views(prop_oneof![
            6 => -3..4i128,
            1 => prop::sample::select(vec![i64::MIN as i128, i64::MAX as i128, u64::MAX as i128, 1 << 62, 1 << 31]),
        ]),
    ) {
        prop_assert!(layout.span().end <= capacity);
        prop_assert_eq!(layout.to_dense().span().len(), layout.numel());
    }
}

#[test]
fn a_refused_view_names_the_dimensions_that_cannot_merge() {
    let layout = Layout::row_major(&[2, 4, 1, 6]).unwrap().narrow(3, 0, 3).unwrap();
    assert_eq!(layout.view(&[8, 3]).unwrap().strides(), [6, 1]);
    let error = layout.view(&[2, -1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::View);
    for part in ["shape [2, 4, 1, 3]", "strides [24, 6, 6, 1]", "[2, 12]", "dimensions 1 and 3", "`reshape`"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn slices_follow_python() {
    let line = Layout::row_major(&[6]).unwrap();
    let slice = |start, end, step| positions(&line.slice(0, start, end, step).unwrap());
    assert_eq!(slice(None, None, -1), [5, 4, 3, 2, 1, 0]);
    assert_eq!(slice(Some(-2), Some(0), -2), [4, 2]);
    assert_eq!(slice(Some(99), Some(-99), -4), [5, 1]);
    assert_eq!(slice(Some(-99), Some(-1), 2), [0, 2, 4]);
    assert!(slice(Some(4), Some(2), 1).is_empty());
}
