//! Plans a user's kernel: binds its tensors, fills in its parameters, and cuts its threads into boxes that fit a
//! launch.

use std::sync::Arc;

use super::{Code, GROUP, Planner, Window, parts::MAX_PER_LAUNCH};
use crate::{
    base::error::Result,
    ir::{
        Buffer, View,
        custom::{CUT_SHORT, Custom, Definition, FAULT_SLOTS, Parameter},
    },
};

/// The number of leading parameter fields, which describe the launch's box: its count of cells, its corner and its
/// sides. A cell is a workgroup if the kernel sets a workgroup shape, and otherwise a thread.
const BOX: usize = 7;

/// The number of fields before a tensor's sizes and strides: its offset, its lowest position, and the length of its
/// span.
const PLACEMENT_FIELDS: usize = 3;

/// A user's kernel, with everything else that its compiled code depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub definition: Arc<Definition>,
    /// For each tensor, whether its buffer is also an output's.
    pub written: Vec<bool>,
    /// For each tensor, the first whose window is its own too. Only that one is bound on wgpu.
    pub leaders: Vec<usize>,
    pub has_faults: bool,
}

impl Variant {
    pub(crate) fn threads(&self) -> usize {
        self.definition.workgroup.map_or(GROUP, |shape| shape.iter().product())
    }

    /// Each scalar parameter, with the index of the first of its two fields.
    pub(crate) fn scalars(&self) -> impl Iterator<Item = (&Parameter, usize)> {
        self.definition.scalars().zip((BOX..).step_by(2))
    }

    /// Each tensor parameter, with its rank and the index of its first field.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&Parameter, usize, usize)> {
        self.definition.tensors().scan(BOX + 2 * self.scalars().count(), |next, tensor| {
            let (rank, first) = (tensor.rank()?, *next);
            *next += PLACEMENT_FIELDS + 2 * rank;
            Some((tensor, rank, first))
        })
    }

    /// The constants that its source expects.
    pub(crate) fn constants(&self) -> [(&'static str, usize); 11] {
        let [x, y, z] = self.definition.workgroup.unwrap_or([1; 3]);
        [
            ("THREADS", self.threads()),
            ("CELL_X", x),
            ("CELL_Y", y),
            ("CELL_Z", z),
            ("TENSORS", self.written.len()),
            ("FIELDS", self.tensors().last().map_or(BOX, |(_, rank, first)| first + PLACEMENT_FIELDS + 2 * rank)),
            ("PLACEMENT_FIELDS", PLACEMENT_FIELDS),
            ("REPORTS", self.definition.reports.into()),
            ("HAS_FAULTS", self.has_faults.into()),
            ("FAULT_SLOTS", FAULT_SLOTS),
            ("CUT_SHORT", CUT_SHORT),
        ]
    }
}

impl<'a> Planner<'a, '_> {
    pub(super) fn custom(&mut self, op: &Custom<'a>) -> Result<()> {
        let tensors = || op.definition.tensors().zip(op.tensors);
        let is_written =
            |buffer: &Buffer| tensors().any(|(other, output)| other.is_output() && output.shares_buffer(buffer));
        let window = |(Parameter { name, .. }, view): (&Parameter, &View<'a>)| {
            self.window(&format!("`{name}`"), view.buffer(), self.cover(view.layout().span(), view.dtype().size()))
        };
        let mut windows = tensors().map(window).collect::<Result<Vec<_>>>()?;
        let variant = Variant {
            definition: Arc::clone(op.definition),
            written: op.tensors.iter().map(|view| is_written(view.buffer())).collect(),
            leaders: self
                .merge(&mut windows, is_written)
                .map_or_else(|| (0..op.tensors.len()).collect(), |leaders| leaders.to_vec()),
            has_faults: op.faults.bytes() > 0,
        };

        let numbers = Vec::from_iter(0..op.scalars.len());
        let mut params = vec![0; BOX + 2 * numbers.len()];
        for (view, Window { bytes, .. }) in op.tensors.iter().zip(&windows) {
            let (layout, size, span) = (view.layout(), view.dtype().size(), view.layout().span());
            let place =
                if span.is_empty() { [0; 2] } else { [layout.offset(), span.start].map(|at| at - bytes.start / size) };
            params.extend(place.iter().chain(&[span.len()]).chain(layout.shape()).map(|&field| field as i64));
            params.extend(layout.strides().iter().map(|&stride| stride as i64));
        }
        windows.push(Window { buffer: op.faults, bytes: 0..op.faults.bytes() });

        let cell = op.definition.workgroup.unwrap_or([1; 3]);
        let threads = variant.threads();
        let per_group = threads / cell.iter().product::<usize>();
        let code = Code::Custom(Arc::new(variant));
        let mut boxes = vec![([0; 3], std::array::from_fn::<_, 3, _>(|dim| op.size[dim] / cell[dim]))];
        while let Some((corner, sides)) = boxes.pop() {
            let cells: usize = sides.iter().product();
            if let Some(dim) = sides.iter().position(|&side| side > 1).filter(|_| cells > MAX_PER_LAUNCH) {
                let (mut middle, mut near, mut far) = (corner, sides, sides);
                near[dim] /= 2;
                middle[dim] += near[dim];
                far[dim] -= near[dim];
                boxes.extend([(middle, far), (corner, near)]);
                continue;
            }
            params.splice(..BOX, [cells].into_iter().chain(corner).chain(sides).map(|field| field as i64));
            let groups = cells.div_ceil(per_group);
            let load = self.limits.capacity.load_of_custom(groups * threads);
            self.repeat(&code, &windows, &params, (BOX, &numbers), (groups, load))?;
        }
        Ok(())
    }
}
