//! Reads and writes SciPy's sparse format: a `.npz` file whose arrays have conventional names.

use std::path::Path;

use zip::CompressionMethod;

use super::content::Wanted;
use super::{
    archive::{self, Archive},
    npy,
    npz::{Npz, Writer},
    portion::{Listed, Slices},
    quoted, stream,
};
use crate::{
    base::{
        dtype::DType,
        error::{Error, ErrorKind, Result, bail, error},
        host,
        layout::{self, Layout, PerDim},
        portion::Portion,
    },
    observe::call::named,
    runtime::Device,
    sparse::{Compressed, SparseTensor},
    tensor::{Tensor, expr::Expr},
};

/// How SciPy stores a sparse tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SparseFormat {
    /// Compressed rows of a matrix.
    Csr,
    /// Compressed columns of a matrix.
    Csc,
    /// Coordinates, in any number of dimensions.
    Coo,
}

impl SparseFormat {
    fn name(self) -> &'static str {
        match self {
            Self::Csr => "csr",
            Self::Csc => "csc",
            Self::Coo => "coo",
        }
    }
}

/// Writes a compressed `.npz` file that `scipy.sparse.load_npz` reads as a sparse array.
///
/// # Errors
/// [`Shape`](crate::ErrorKind::Shape) if `format` cannot hold the tensor's rank,
/// [`Unsupported`](crate::ErrorKind::Unsupported) for f16 and bf16, which SciPy lacks, and those of
/// [all saving](super).
#[track_caller]
pub fn save_sparse_npz(path: impl AsRef<Path>, tensor: &SparseTensor, format: SparseFormat) -> Result<()> {
    named("save_sparse_npz", || {
        stream::save(path.as_ref(), |out| {
            let arrays = arrays(tensor, format)?;
            let mut npz = Writer::new(out, CompressionMethod::Deflated);
            npy::write_text(npz.start("format")?, format.name())?;
            arrays.iter().try_for_each(|(name, array)| npz.tensor(name, array))?;
            npz.finish()
        })
    })
}

fn arrays(tensor: &SparseTensor, format: SparseFormat) -> Result<Vec<(&'static str, Tensor)>> {
    let (shape, device) = (tensor.shape(), tensor.device());
    let dtype = tensor.dtype();
    if dtype.is_float() && dtype.is_narrow() {
        bail!(Unsupported, "SciPy's sparse arrays have no {dtype}; f32 holds its values exactly");
    }
    let (mut arrays, values) = match (format, shape.len()) {
        (SparseFormat::Coo, 2) => {
            let indices = tensor.indices()?;
            (vec![("row", indices.select(0, 0)?), ("col", indices.select(0, 1)?)], tensor.values()?)
        }
        (SparseFormat::Coo, 1..) => (vec![("coords", tensor.indices()?)], tensor.values()?),
        (_, 2) => {
            let Compressed { pointers, indices, values } =
                if format == SparseFormat::Csr { tensor.to_csr() } else { tensor.to_csc() }?;
            (vec![("indptr", pointers), ("indices", indices)], values)
        }
        _ => bail!(Shape, "SciPy's {} format cannot hold shape {shape:?}", format.name()),
    };
    // Use i32 indices where they fit: SciPy keeps the file's index type, and some of its solvers take only int32.
    if shape.iter().chain([&tensor.nnz()]).all(|&size| i32::try_from(size).is_ok()) {
        for (_, array) in &mut arrays {
            *array = array.to_dtype(DType::I32)?;
        }
    }
    let sizes: PerDim<_> = shape.iter().map(|&size| size as i64).collect();
    arrays.extend([
        ("shape", Tensor::from_slice(&sizes, sizes.len(), device)?),
        ("data", values),
        ("_is_array", Tensor::from_slice(&[true], [0usize; 0], device)?),
    ]);
    Ok(arrays)
}

/// The name of the format, if SciPy wrote this archive.
pub(super) fn format(npz: &mut Npz<'_>) -> Result<Option<String>> {
    let [Some(at), Some(_), Some(_)] = ["format", "shape", "data"].map(|name| npz.find(name)) else { return Ok(None) };
    npz.read(at, npy::read_text).map_err(|error| archive::within("format", error))
}

pub(super) fn read(npz: &mut Npz<'_>, format: &str, dtype: Wanted, device: &Device) -> Result<SparseTensor> {
    let data_rank = match format {
        "csr" | "csc" | "coo" => 1,
        "dia" => 2,
        "bsr" => 3,
        _ => bail!(Unsupported, "SciPy's {} format is unsupported; save the matrix after `tocsr()`", quoted(format)),
    };
    let has_coords = npz.find("coords").is_some();
    let mut array = |name: &str, rank, dtype| member(npz, format, (name, rank), dtype, device);
    let values = array("data", data_rank, dtype)?;
    let mut integers = |name, rank| array(name, rank, DType::I64.into());
    let tensor = shape_of(&integers("shape", 1)?).and_then(|shape| match format {
        "coo" if has_coords => SparseTensor::from_coo(&integers("coords", 2)?, &values, &shape[..]),
        "coo" => SparseTensor::from_coo(&paired([integers("row", 1)?, integers("col", 1)?])?, &values, &shape[..]),
        "dia" => diagonals(&integers("offsets", 1)?, &values, &shape),
        "bsr" => blocks(&integers("indptr", 1)?, &integers("indices", 1)?, &values, &shape),
        _ => compressed(format, &integers("indptr", 1)?, &integers("indices", 1)?, &values, &shape),
    });
    tensor.map_err(blame_file)
}

/// Reads one process's run of the listed entries.
pub(super) fn read_portion(npz: &mut Npz<'_>, dtype: Wanted, portion: Portion, device: &Device) -> Result<Listed> {
    let format = format(npz)?.ok_or_else(|| error!(Format, "the file holds no sparse tensor of SciPy's"))?;
    let (has_coords, integers) = (npz.find("coords").is_some(), Wanted::from(DType::I64));
    let mut array = |name: &str, rank, dtype| member(npz, &format, (name, rank), dtype, device);
    let part = |wanted, used| Wanted { slices: Some(Slices { dim: -1, portion, used }), ..wanted };
    let shape = shape_of(&array("shape", 1, integers)?).map_err(blame_file)?;
    let (indices, used) = match (&format[..], &shape[..]) {
        ("coo", _) if has_coords => (array("coords", 2, part(integers, None))?, None),
        ("coo", _) => (paired([array("row", 1, part(integers, None))?, array("col", 1, part(integers, None))?])?, None),
        ("csr", &[lines, _]) | ("csc", &[_, lines]) => {
            let pointers = array("indptr", 1, integers)?;
            let [starts, ends] = pointers.neighbours()?;
            if pointers.numel() != lines + 1
                || pointers.select(0, 0)?.item::<i64>()? != 0
                || starts.gt(&ends)?.any((), false)?.item()?
            {
                bail!(Format, "\"indptr\" must have {} numbers, which start at 0 and never fall", lines + 1);
            }
            let used = usize::try_from(pointers.select(0, -1)?.item::<i64>()?).unwrap_or(usize::MAX);
            let inner = array("indices", 1, part(integers, Some(used)))?;
            let places = Tensor::arange(inner.numel(), DType::I64, device)?.add(portion.range(used).start)?;
            let mut lists = [ends.searchsorted(&places, true)?, inner];
            lists.rotate_left(usize::from(format == "csc"));
            (paired(lists)?, Some(used))
        }
        _ => bail!(
            Unsupported,
            "SciPy's {} format of shape {shape:?} cannot be loaded in parts; save it after `tocoo()`",
            quoted(&format)
        ),
    };
    let values = array("data", 1, part(dtype, used))?;
    SparseTensor::check_listed(&indices, &values, &shape).map_err(blame_file).map(|()| Listed {
        indices,
        values,
        shape,
    })
}

fn member(
    npz: &mut Npz<'_>,
    format: &str,
    (name, rank): (&str, usize),
    dtype: Wanted,
    device: &Device,
) -> Result<Tensor> {
    let at = npz.find(name).ok_or_else(|| error!(Format, "SciPy's {format} format needs an array {name:?}"))?;
    match npz.tensor(at, dtype, device)? {
        array if array.rank() == rank => Ok(array),
        array => bail!(Format, "array {name:?} must have rank {rank}, not shape {:?}", array.shape()),
    }
}

fn shape_of(sizes: &Tensor) -> Result<PerDim<usize>> {
    layout::extents(&host::collect(sizes.to_vec::<i64>()?.into_iter().map(i128::from))?)
}

fn paired([rows, columns]: [Tensor; 2]) -> Result<Tensor> {
    if rows.numel() != columns.numel() {
        bail!(Format, "there are {} row indices and {} column indices", rows.numel(), columns.numel());
    }
    Tensor::stack(&[rows, columns], 0)
}

fn compressed(
    format: &str,
    pointers: &Tensor,
    indices: &Tensor,
    values: &Tensor,
    shape: &[usize],
) -> Result<SparseTensor> {
    if indices.numel() != values.numel() {
        bail!(Format, "there are {} indices for {} values", indices.numel(), values.numel());
    }
    // SciPy allows spare room after the last entry.
    let last = if pointers.numel() == 0 { 0 } else { pointers.select(0, -1)?.item::<i64>()? };
    let used = last.clamp(0, values.numel() as i64);
    let (indices, values) = (indices.narrow(0, 0, used)?, values.narrow(0, 0, used)?);
    match (format, shape) {
        ("csr" | "bsr", [_, _]) => SparseTensor::from_csr(pointers, &indices, &values, shape),
        (_, [_, _]) => SparseTensor::from_csc(pointers, &indices, &values, shape),
        ("csr", [_]) if pointers.to_vec::<i64>()? == [0, used] => {
            SparseTensor::from_coo(&indices.unsqueeze(0)?, &values, shape)
        }
        _ => bail!(Format, "\"indptr\" does not fit shape {shape:?} in the {format} format"),
    }
}

/// The BSR format, which is CSR with a dense block for each entry. As in SciPy, the zeros in a block are stored entries.
fn blocks(pointers: &Tensor, indices: &Tensor, blocks: &Tensor, shape: &[usize]) -> Result<SparseTensor> {
    let (height, width) = (blocks.shape()[1], blocks.shape()[2]);
    let grid = match *shape {
        [rows, columns] if rows.checked_rem(height) == Some(0) && columns.checked_rem(width) == Some(0) => {
            [rows / height, columns / width]
        }
        _ => bail!(Format, "blocks of {height} by {width} do not tile shape {shape:?}"),
    };
    // This checks the pointers and the indices.
    let _ = compressed("bsr", pointers, indices, &blocks.select(2, 0)?.select(1, 0)?, &grid)?;
    let lengths = pointers.narrow(0, 1, grid[0])?.sub(pointers.narrow(0, 0, grid[0])?)?;
    let block_rows = Tensor::arange(grid[0], DType::I64, blocks.device())?.repeat_interleave(&lengths, 0)?;
    let blocks = blocks.narrow(0, 0, block_rows.numel())?;
    let along = |of_block: &Tensor, within: &[usize]| {
        let first = of_block.narrow(0, 0, block_rows.numel())?.unsqueeze(1)?.unsqueeze(2)?.expand(blocks.shape())?;
        (first * within[0] + Expr::position(Layout::of(within)?)).packed()?.view(blocks.numel())
    };
    let coordinates = Tensor::stack(&[along(&block_rows, &[height, 1])?, along(indices, &[width])?], 0)?;
    SparseTensor::from_coo(&coordinates, &blocks.reshape(blocks.numel())?, shape)
}

/// The DIA format, where `data[d, j]` lies in column `j` and row `j - offsets[d]`. As in SciPy, zeros are dropped, and so is
/// what falls outside the matrix.
fn diagonals(offsets: &Tensor, data: &Tensor, shape: &[usize]) -> Result<SparseTensor> {
    let (&[rows, columns], true) = (shape, offsets.numel() == data.shape()[0]) else {
        bail!(
            Format,
            "{} offsets and data of shape {:?} are no diagonals of shape {shape:?}",
            offsets.numel(),
            data.shape()
        );
    };
    let column = Expr::position(Layout::of(&data.shape()[1..])?);
    let row = column.clone() - offsets.unsqueeze(1)?;
    let is_inside = row.clone().ge(0).logical_and(row.lt(rows)).logical_and(column.lt(columns));
    let places = is_inside.logical_and(data.expr().ne(0)).eval()?.nonzero()?;
    let (diagonal, column) = (places.select(1, 0)?, places.select(1, 1)?);
    let values = data.reshape(data.numel())?.index_select(0, &(&diagonal * data.shape()[1] + &column).eval()?)?;
    let row = column.sub(offsets.index_select(0, &diagonal)?)?;
    SparseTensor::from_coo(&Tensor::stack(&[row, column], 0)?, &values, shape)
}

/// Turns a constructor's complaint about its arguments into a `Format` error, since those arguments came from the file.
fn blame_file(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Shape | ErrorKind::Index | ErrorKind::Argument => {
            error!(Format, "{}", error.message())
        }
        _ => error,
    }
}
