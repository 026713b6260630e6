//! Plans a sparse × dense product: one launch for the whole batch, and one per round of merging.

use super::{GROUP, Kernel, Planner, WIDE, aligned, kernel::STAGE};
use crate::{
    error::Result,
    ir::{Buffer, SparseProduct},
};

/// Up to this many columns, threads spread over columns would leave a GPU's loads uncoalesced.
const MAX_STREAMED_COLUMNS: usize = 4;

impl<'a> Planner<'a> {
    pub(super) fn sparse_product(&mut self, product: &SparseProduct<'a>) -> Result<()> {
        let matrix = product.matrix;
        let (dtype, size, columns) = (matrix.dtype, matrix.dtype.size(), product.columns());
        let whole = |planner: &Self, what, buffer: &'a Buffer| planner.window(what, buffer, 0..buffer.bytes());
        let out = whole(self, "the result", product.out)?;
        let partials = whole(self, "the partial sums", product.partials)?;
        let dense = self
            .window("the dense operand", product.dense.buffer(), self.cover(product.dense.layout().span(), size))
            .map_err(|error| error.and("A strided view spans less after `contiguous`, called before any `expand`"))?;

        let start = if dense.bytes.is_empty() {
            0
        } else {
            (product.dense.layout().offset() - dense.bytes.start / size) as isize
        };
        let [batch_stride, row_stride, column_stride] = product.dense_strides();
        let streamed = self.limits.gpu_shaped && columns <= MAX_STREAMED_COLUMNS;
        let wide = !streamed
            && column_stride == 1
            && aligned(WIDE / size, [start, batch_stride, row_stride, columns as isize]);
        let width = if wide { WIDE / size } else { 1 };

        // Kernels count in packs of `width` columns.
        let (pieces, packs) = (matrix.pieces.count, columns / width);
        let (kernel, (per_group, tiles)) = if streamed {
            let mean = (matrix.values.bytes() / size).div_ceil(pieces).max(1);
            (Kernel::SparseStream { dtype }, ((STAGE / mean).min(GROUP), packs))
        } else {
            (Kernel::SparseColumns { dtype, width }, spread(packs))
        };
        let windows = [
            out.clone(),
            partials.clone(),
            whole(self, "the row starts", &matrix.pieces.starts)?,
            whole(self, "the row numbers", &matrix.pieces.targets)?,
            whole(self, "the column indices", &matrix.columns)?,
            whole(self, "the sparse values", &matrix.values)?,
            dense,
        ];
        let params: Vec<_> = [pieces, per_group, tiles, packs, usize::from(!matrix.merges.is_empty()), matrix.shape[1]]
            .map(|count| count as i64)
            .into_iter()
            .chain([start, batch_stride, row_stride].map(|stride| stride as i64 / width as i64))
            .chain([column_stride as i64])
            .collect();
        self.launch(&kernel, &windows, &params, pieces.div_ceil(per_group) * tiles)?;

        let (per_group, tiles) = spread(columns);
        for round in &matrix.merges {
            let (starts, targets) =
                (whole(self, "the row starts", &round.starts)?, whole(self, "the row numbers", &round.targets)?);
            let params = [round.count, per_group, tiles, columns].map(|count| count as i64);
            let groups = round.count.div_ceil(per_group) * tiles;
            self.launch(
                &Kernel::SparseMerge { dtype },
                &[out.clone(), partials.clone(), starts, targets],
                &params,
                groups,
            )?;
        }
        Ok(())
    }
}

/// With a thread per piece and pack: the pieces in one workgroup, and the workgroups across one piece.
fn spread(packs: usize) -> (usize, usize) {
    let per_group = (GROUP / packs).max(1);
    (per_group, packs.div_ceil(GROUP / per_group))
}
