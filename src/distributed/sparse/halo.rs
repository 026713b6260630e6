//! The plan of a sparse product whose dense factor is split along the inner dimension.
//!
//! The owner of an output row computes it, since a row's sum is cut by its stored entries. The dense rows that it needs from other
//! members are its *halo*. Rows that need none of them are *interior*, and read the member's own shard in place. The others are the
//! *boundary*, and read a fetched list of dense rows. That list keeps their order, so every sum keeps its own.

use super::matrix::Matrix;
use crate::{
    base::{dtype::DType, error::Result, layout::PerDim},
    distributed::{route::Route, split::Split},
    sparse::SparseTensor,
    tensor::{Tensor, expr::Expr, index},
};

pub(super) struct Halo {
    pub route: Route,
    /// The patterns of the interior and of the boundary.
    patterns: [SparseTensor; 2],
    /// It is absent if all rows count as the boundary, which they do where that has most of the entries.
    division: Option<Division>,
}

struct Division {
    /// The boundary's rows.
    rows: Tensor,
    /// The places of both parts' entries among the stored values.
    places: [Tensor; 2],
}

fn places_where(mask: Expr) -> Result<Tensor> {
    mask.eval()?.nonzero()?.squeeze(1)?.to_dtype(DType::I32)
}

/// Renumbers the indices along `dim` by their places among the distinct ones, which it gives.
fn compact(coordinates: &mut [Tensor], shape: &mut [usize], dim: usize) -> Result<Tensor> {
    let distinct = coordinates[dim].unique()?;
    if distinct.numel() < shape[dim] {
        (coordinates[dim], shape[dim]) = (distinct.searchsorted(&coordinates[dim], false)?, distinct.numel());
    }
    Ok(distinct)
}

impl Halo {
    pub(super) fn new(matrix: &Matrix, dense: &Split) -> Result<Self> {
        let (local, own) = (&matrix.local, dense.own());
        let [row, column] = [local.rank() - 2, local.rank() - 1];
        let (rows, columns) = (local.coordinates(row), local.coordinates(column).expr());
        let outsiders = Tensor::zeros(local.shape()[row], DType::I32, local.device())?;
        outsiders.index_add_(
            0,
            rows,
            &columns.clone().lt(own.start).logical_or(columns.ge(own.end)).to_dtype(DType::I32).eval()?,
        )?;
        let is_boundary = outsiders.gt(0)?.taken(0, rows)?;
        let is_divided = 2 * (is_boundary.count_nonzero((), false)?.item::<i64>()? as usize) < local.nnz();

        let select = |places: &Tensor| {
            local.all_coordinates().iter().map(|list| list.taken(0, places)).collect::<Result<Vec<_>>>()
        };
        let (mut shapes, mut lists) =
            ([(); 2].map(|()| PerDim::from_slice(local.shape())), [Vec::new(), local.all_coordinates()]);
        let division = if is_divided {
            let places = [places_where(is_boundary.expr().logical_not())?, places_where(is_boundary.expr())?];
            lists = [select(&places[0])?, select(&places[1])?];
            lists[0][column] = lists[0][column].sub(own.start)?;
            Some(Division { rows: compact(&mut lists[1], &mut shapes[1], row)?, places })
        } else {
            lists[0] = select(&index::list(0, DType::I32, local.device())?)?;
            None
        };
        shapes[0][column] = own.len();
        let route = Route::new(dense, &compact(&mut lists[1], &mut shapes[1], column)?)?;
        let [interior, boundary] = lists;
        let patterns = [local.on_entries(&shapes[0], interior)?, local.on_entries(&shapes[1], boundary)?];
        Ok(Self { route, patterns, division })
    }

    /// The interior and the boundary, with their parts of a tensor's `stored` values.
    pub(super) fn parts(&self, stored: &Tensor) -> Result<[SparseTensor; 2]> {
        let [interior, boundary] = &self.patterns;
        Ok(match &self.division {
            Some(Division { places: [inner, outer], .. }) => {
                [interior.holding(stored.taken(0, inner)?), boundary.holding(stored.taken(0, outer)?)]
            }
            None => [interior.clone(), boundary.holding(stored.alias())],
        })
    }

    /// This member's rows of the product, from its own dense rows and the fetched ones.
    pub(super) fn multiply(
        &self,
        [interior, boundary]: &[SparseTensor; 2],
        [own, fetched]: [&Tensor; 2],
    ) -> Result<Tensor> {
        let outer = boundary.matmul(fetched)?;
        let Some(Division { rows, .. }) = &self.division else { return Ok(outer) };
        let out = interior.matmul(own)?;
        out.put_(out.rank() - 2, rows, &outer).map(|()| out)
    }

    /// The gradient of the stored values, from that of this member's rows of the product.
    pub(super) fn sample(&self, g: &Tensor, [own, fetched]: [&Tensor; 2]) -> Result<Tensor> {
        let at = |part: usize, g: &Tensor, x: &Tensor| {
            Ok(self.patterns[part].sampled_matmul(g, &x.transpose(-2, -1)?)?.stored().alias())
        };
        let Some(Division { rows, places }) = &self.division else { return at(1, g, fetched) };
        let all = index::list(places[0].numel() + places[1].numel(), g.dtype(), g.device())?;
        all.put_(0, &places[0], &at(0, g, own)?)?;
        all.put_(0, &places[1], &at(1, &g.taken(g.rank() - 2, rows)?, fetched)?).map(|()| all)
    }
}
