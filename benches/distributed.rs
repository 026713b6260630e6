//! Times the product of a mesh's matrix and 64 columns, on one process or under `mpiexec`. `docs/distributed.md` has the commands.

use std::time::Instant;

use lockstride::{
    Backend, DType, Device, Generator, Result, Tensor,
    distributed::{Group, Sharded, ShardedSparse},
};

/// Each node of a cube with this side is linked to itself and to its six neighbours in row-major order.
const SIDE: i64 = 100;

fn main() -> Result<()> {
    let (group, nodes) = (Group::mpi(|_| Device::new(Backend::Cpu))?, SIDE.pow(3));
    let x = Sharded::randn([nodes, 64], 0, DType::F32, &mut Generator::new(1), &group)?;
    let (own, offsets) = (&x.ranges()[group.rank()], [-SIDE * SIDE, -SIDE, -1, 0, 1, SIDE, SIDE * SIDE]);
    let links = (own.start as i64..own.end as i64).flat_map(|row| offsets.map(|offset| [row, row + offset]));
    let links = Vec::from_iter(links.filter(|[_, column]| (0..nodes).contains(column)));
    let indices = Tensor::from_slice(links.as_flattened(), [links.len(), 2], group.device())?.t()?;
    let mesh =
        ShardedSparse::from_coo(&indices, &Tensor::full(links.len(), 0.1f32, group.device())?, [nodes; 2], 0, &group)?;

    // One process takes the plain product.
    let multiply =
        || if group.size() == 1 { mesh.local().matmul(x.local()).map(drop) } else { mesh.matmul(&x).map(drop) };
    let (digest, before) = (mesh.matmul(&x)?.digest()?, group.bytes_sent());
    let mut times = (0..31)
        .map(|_| Ok(Instant::now()).and_then(|start| multiply().map(|()| start.elapsed())))
        .collect::<Result<Vec<_>>>()?;
    times.sort();
    let (sent, peak) = ((group.bytes_sent() - before) / times.len() as u64, group.device().memory_stats().peak >> 20);
    println!("digest {digest:.16}  {:.2?}  sent {sent} bytes  peak {peak} MiB", times[times.len() / 2]);
    Ok(())
}
