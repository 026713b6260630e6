//! Workloads of sparse tensors.

use std::path::Path;

use lockstride::{DType, Result, SparseTensor, Tensor, io};

use super::{
    graphs,
    workload::{Inputs, Problem, Stage, Sum, Workload, stem, values},
};

const WIDTHS: [usize; 4] = [1, 16, 64, 256];

pub fn workloads(small: bool) -> Vec<Workload> {
    let scaled = move |size: usize| if small { size / 100 } else { size };
    let mut all = Vec::new();
    for (rows, is_first) in [(4125, false), (41_250, false), (4125, true), (41_250, true)] {
        let name = format!("group-sums{}/{rows}", if is_first { "-first" } else { "" });
        all.push(Workload::new(name, move || group_sums(scaled(rows), is_first)));
    }
    let graph = move |width| product(&power_law(scaled(20_000), scaled(200_000))?, width);
    all.extend(WIDTHS.map(|width| Workload::new(format!("product/power-law/{width}"), move || graph(width))));
    for (name, is_transposed) in [("first-product", false), ("first-product/transposed", true)] {
        all.push(Workload::new(name, move || {
            first_product(&power_law(scaled(20_000), scaled(200_000))?, is_transposed)
        }));
    }
    all.push(Workload::new("product/tiny-batches", move || {
        product(&random([scaled(10_000), 16, 16], scaled(400_000))?.build()?, 8)
    }));
    all.push(Workload::new("product/huge-row", move || {
        product(&random([1, scaled(4_000_000)], scaled(1_000_000))?.build()?, 1)
    }));
    all.push(Workload::new("coalesce", move || coalesce(random([scaled(2000), 2000], scaled(1_000_000))?)));
    all.push(Workload::new("coalesce/crowded", move || coalesce(random([100, 100], scaled(20_000))?)));
    all.push(Workload::new("sampled", move || sampled(&power_law(scaled(20_000), scaled(200_000))?)));
    all.extend(graphs::workloads("uniform", move || random([scaled(10_000); 2], scaled(100_000))?.build(), true));
    all
}

/// The workloads for a matrix file: its products, and one product with ordinary values on its pattern, which shows
/// whether the file's own values cost extra. A matrix is also taken as a graph.
pub fn of_file(path: &Path) -> Result<Vec<Workload>> {
    let mut random = Inputs::new()?;
    let matrix = io::load(path, &random.cpu)?.into_sparse()?.to_dtype(DType::F32)?;
    let ordinary = matrix.with_values(random.floats(matrix.nnz(), DType::F32)?.0)?;
    let stem = stem(path);
    let each = WIDTHS.map(|width| (matrix.clone(), width, "")).into_iter().chain([(ordinary, 16, "-ordinary")]);
    let (is_square, whole) = (matrix.rank() == 2 && matrix.shape()[0] == matrix.shape()[1], matrix.clone());
    let of_graphs = graphs::workloads(&stem, move || Ok(whole.clone()), is_square);
    Ok(each
        .map(|(matrix, width, kind)| {
            Workload::new(format!("product/{stem}/{width}{kind}"), move || product(&matrix, width))
        })
        .chain(of_graphs.into_iter().filter(|_| matrix.rank() == 2))
        .collect())
}

/// Entries in any order, some of them duplicates.
struct Coo {
    shape: Vec<usize>,
    indices: Tensor,
    values: Tensor,
}

impl Coo {
    fn build(&self) -> Result<SparseTensor> {
        SparseTensor::from_coo(&self.indices, &self.values, &self.shape)
    }
}

fn random<const RANK: usize>(shape: [usize; RANK], count: usize) -> Result<Coo> {
    let mut random = Inputs::new()?;
    let indices = shape.iter().map(|&size| random.below(size, count)).collect::<Result<Vec<_>>>()?.concat();
    let indices = Tensor::from_slice(&indices, [RANK, count], &random.cpu)?;
    Ok(Coo { shape: shape.into(), indices, values: random.floats(count, DType::F32)?.0 })
}

/// A graph in which a few nodes have thousands of links and most have a few.
fn power_law(nodes: usize, links: usize) -> Result<SparseTensor> {
    let coo = random([nodes; 2], links)?;
    let (sources, order) = (
        coo.indices.select(0, 0)?,
        Tensor::randperm(nodes, DType::I64, &mut lockstride::Generator::new(1), coo.indices.device())?,
    );
    let even = sources.expr().to_dtype(DType::F64);
    sources.assign(order.index_select(0, &(even.clone() * even / nodes).to_dtype(DType::I64).eval()?)?)?;
    coo.build()
}

fn product(matrix: &SparseTensor, width: usize) -> Result<Problem> {
    let (shape, count) = (matrix.shape().to_vec(), matrix.nnz());
    // A vector is one row.
    let (leading, inner) = (&shape[..shape.len().saturating_sub(1)], shape.last().copied().unwrap_or(1));
    let (batches, height) = leading.split_at(leading.len().saturating_sub(1));
    let (x, xs) = Inputs::new()?.floats([batches, &[inner, width]].concat(), DType::F32)?;
    let (indices, own) = (matrix.indices()?, matrix.values()?);
    let (coordinates, factors, height) = (indices.to_vec::<i64>()?, values(&own)?, height.iter().product::<usize>());
    let row_of = |entry: usize| {
        (0..leading.len()).fold(0, |row, dim| row * shape[dim] + coordinates[dim * count + entry] as usize)
    };
    let (rows, total): (Vec<_>, usize) = ((0..count).map(row_of).collect(), leading.iter().product());
    let sizes: Vec<_> = shape.iter().map(|&size| size as i64).collect();
    Ok(Problem {
        bytes: size_of::<f32>() * (2 * count + total + x.numel() + total * width),
        inputs: vec![
            ("indices".into(), indices),
            ("values".into(), own),
            ("shape".into(), Tensor::from_slice(&sizes, sizes.len(), x.device())?),
            ("x".into(), x),
        ],
        stage: Box::new(move |inputs| {
            let matrix = SparseTensor::from_coo(&inputs[0], &inputs[1], &sizes)?;
            Ok(Box::new(move || matrix.matmul(&inputs[3])))
        }),
        is_first: false,
        results: total * width,
        expected: Box::new(move |at| {
            let (row, columns) = (at / width, &coordinates[coordinates.len() - count..]);
            let entries = (rows.partition_point(|&own| own < row)..count).take_while(|&entry| rows[entry] == row);
            entries
                .map(|entry| factors[entry] * xs[(row / height * inner + columns[entry] as usize) * width + at % width])
                .collect()
        }),
    })
}

/// The product with 16 columns of a matrix that has just been built, or of the transpose of one.
fn first_product(matrix: &SparseTensor, is_transposed: bool) -> Result<Problem> {
    let sizes = [matrix.shape()[usize::from(is_transposed)], matrix.shape()[usize::from(!is_transposed)]];
    let stage: Stage = Box::new(move |inputs| {
        let indices = if is_transposed { inputs[0].flip(0)? } else { inputs[0].alias() };
        let built = SparseTensor::from_coo(&indices, &inputs[1], sizes)?;
        Ok(Box::new(move || built.transpose(0, usize::from(is_transposed))?.matmul(&inputs[3])))
    });
    Ok(Problem { stage, is_first: true, ..product(matrix, 16)? })
}

/// The products of 64 features of each link's two nodes.
fn sampled(graph: &SparseTensor) -> Result<Problem> {
    const FEATURES: usize = 64;
    let (mut random, nodes, count, indices) = (Inputs::new()?, graph.shape()[0], graph.nnz(), graph.indices()?);
    let ((x, xs), (y, ys)) =
        (random.floats([nodes, FEATURES], DType::F32)?, random.floats([nodes, FEATURES], DType::F32)?);
    let ends = indices.to_vec::<i64>()?;
    Ok(Problem {
        inputs: vec![("indices".into(), indices), ("values".into(), graph.values()?), ("x".into(), x), ("y".into(), y)],
        stage: Box::new(move |inputs| {
            let graph = SparseTensor::from_coo(&inputs[0], &inputs[1], [nodes; 2])?;
            Ok(Box::new(move || graph.sampled_matmul(&inputs[2], &inputs[3].t()?)?.values()))
        }),
        is_first: false,
        bytes: size_of::<f32>() * (3 * count + 2 * nodes * FEATURES),
        results: count,
        expected: Box::new(move |at| {
            let [row, column] = [at, count + at].map(|end| ends[end] as usize * FEATURES);
            xs[row..][..FEATURES].iter().zip(&ys[column..]).map(|(x, y)| x * y).collect()
        }),
    })
}

/// The job of `examples/group_sums`: a column of a table, summed within the groups of each of the other columns.
fn group_sums(rows: usize, is_first: bool) -> Result<Problem> {
    const BATCHES: usize = 50;
    const GROUPS: usize = 100;
    let mut random = Inputs::new()?;
    let (codes, (table, cells)) =
        (random.below(GROUPS, BATCHES * rows)?, random.floats([rows, BATCHES + 2], DType::F64)?);
    let mut terms = vec![Vec::new(); BATCHES * GROUPS];
    for (at, &code) in codes.iter().enumerate() {
        terms[at / rows * GROUPS + code as usize].push(cells[at % rows * (BATCHES + 2) + BATCHES]);
    }
    Ok(Problem {
        inputs: vec![
            ("codes".into(), Tensor::from_slice(&codes, [BATCHES, rows], &random.cpu)?),
            ("table".into(), table),
        ],
        stage: Box::new(|inputs| {
            let one_hot = SparseTensor::one_hot(&inputs[0], GROUPS, DType::F64)?;
            let column = inputs[1].narrow(1, BATCHES, 1)?.expand((BATCHES, -1, -1))?;
            Ok(Box::new(move || one_hot.transpose(1, 2)?.bmm(&column)))
        }),
        is_first,
        bytes: 12 * (codes.len() + terms.len()) + 8 * rows,
        results: terms.len(),
        expected: Box::new(move |at| terms[at].iter().copied().collect()),
    })
}

fn coalesce(Coo { shape, indices, values: given }: Coo) -> Result<Problem> {
    let (coordinates, count) = (indices.to_vec::<i64>()?, given.numel());
    let mut entries: Vec<_> =
        (0..count).map(|at| [coordinates[at], coordinates[count + at]]).zip(values(&given)?).collect();
    entries.sort_by_key(|&(place, _)| place);
    let sums: Vec<Sum> =
        entries.chunk_by(|a, b| a.0 == b.0).map(|run| run.iter().map(|&(_, value)| value).collect()).collect();
    let sizes: Vec<_> = shape.iter().map(|&size| size as i64).collect();
    Ok(Problem {
        inputs: vec![
            ("shape".into(), Tensor::from_slice(&sizes, 2, given.device())?),
            ("indices".into(), indices),
            ("values".into(), given),
        ],
        stage: Box::new(move |inputs| {
            let shape = shape.clone();
            Ok(Box::new(move || SparseTensor::from_coo(&inputs[1], &inputs[2], &shape)?.values()))
        }),
        is_first: false,
        bytes: 20 * count + 12 * sums.len(),
        results: sums.len(),
        expected: Box::new(move |at| sums[at]),
    })
}
