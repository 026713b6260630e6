"""The jobs of the Rust examples `group_sums`, `pagerank` and `train_gnn` on several processes, with the digests of one.

mpiexec -n 3 python python/examples/sharded.py mpi --group-sums 4125 --pagerank graph.mtx --gcn cora.npz
torchrun --nproc-per-node 2 python/examples/sharded.py torch --gcn cora.npz --devices cuda:0,cuda:1
"""

import argparse

import lockstride as ls
from lockstride import distributed as dist, nn, train


def group_sums(rows: int, group: dist.Group) -> str:
    table = dist.rand((rows, 52), ls.Generator(1), group)
    cells = table.map(lambda own: ls.floor(own[:, :50] * 100))
    categories = ls.unique_values(dist.from_local(ls.unique_values(cells.local), group).to_whole())
    # Each process gets all rows of some columns, and sums the groups of those.
    codes = cells.map(lambda own: ls.searchsorted(categories, own)).T.reshard(0)
    groups = dist.from_local(ls.sparse.one_hot(codes.local, categories.size).mT, group)
    return (groups @ table.map(lambda own: own[:, 50:])).digest()


def pagerank(path: str, group: dist.Group) -> str:
    links = dist.load_sparse(path, group, dtype=ls.float64).map(lambda own: own.with_values(1))
    nodes, incoming = links.shape[0], links.map(lambda own: own / own.sum(1, keepdims=True)).matrix_transpose()
    rank = incoming.map_to_dense(lambda own: ls.full(own.shape[0], 1 / nodes, device=group.device))
    is_dead_end = rank.zip(links.map_to_dense(lambda own: own.sum(1)), lambda _, degrees: degrees == 0)
    change = ls.inf
    while change > 1e-10:
        following = (incoming @ rank + (rank * is_dead_end).sum() / nodes) * 0.85 + (1 - 0.85) / nodes
        change, rank = float((following - rank).norm(p=1)), following
    return rank.digest()


def normalised(edges: ls.Array, nodes: int, group: dist.Group) -> dist.ShardedSparseArray:
    """The adjacency matrix with self loops, each entry divided by the square roots of both its nodes' degrees."""
    loops = dist.from_whole(ls.arange(nodes, device=group.device), group).local
    pairs = ls.concat([edges[::-1], ls.stack([loops, loops])], axis=1)
    ones = ls.ones(pairs.shape[1], dtype=ls.float32, device=group.device)
    links = dist.from_coo(pairs, ones, (nodes, nodes), group).map(lambda own: own.with_values(1))
    roots, ends = links.map_to_dense(lambda own: ls.sqrt(own.sum(1))), links.indices().local
    rows, columns = (roots.take(dist.from_local(ends[axis], group)) for axis in (0, 1))
    return links.with_values(links.values() / rows / columns)


def gcn(path: str, seed: int, epochs: int, group: dist.Group) -> str:
    """Trains with each process on some of the nodes. None of them holds the whole graph, or all the features."""
    generator, device = ls.Generator(seed), group.device
    rows = ls.sparse.from_dense(dist.load(path, group, key="features", dtype=ls.float32).local)
    features = dist.from_local(rows / rows.with_values(abs(rows.values())).sum(1, keepdims=True), group)
    labels, nodes = (dist.load(path, group, key=key) for key in ("labels", "train"))
    links = normalised(dist.load(path, group, key="edges", axis=1).local, labels.shape[0], group)

    weights = {}
    for layer, shape in enumerate([(features.shape[1], 16), (16, int(labels.max()) + 1)]):
        weights[f"{layer}.weight"] = train.init("xavier_uniform", shape, generator, dtype=ls.float32, device=device)
        weights[f"{layer}.bias"] = ls.zeros(shape[1], dtype=ls.float32, device=device)
    parameters, classes = train.Parameters(weights), labels.take(nodes)
    optimizer = train.Optimizer.adam(parameters, 0.01, weight_decay=5e-4)
    for _ in range(epochs):
        x = features.with_values(features.values().dropout(0.5, generator))
        hidden = (links @ (x @ parameters["0.weight"]) + parameters["0.bias"]).map(nn.relu).dropout(0.5, generator)
        logits = links @ (hidden @ parameters["1.weight"]) + parameters["1.bias"]
        losses = logits.take(nodes).zip(classes, lambda own, targets: nn.cross_entropy(own, targets, reduction="none"))
        optimizer.step(losses.mean().backward())
    return parameters.digest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["mpi", "torch"])
    parser.add_argument("--devices", default="cpu", help="a list with commas, whose devices the ranks take in turn")
    parser.add_argument("--group-sums", type=int, metavar="ROWS")
    parser.add_argument("--pagerank", metavar="MTX")
    parser.add_argument("--gcn", metavar="NPZ")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    join, devices = dist.from_mpi4py if args.engine == "mpi" else dist.from_torch, args.devices.split(",")
    with join(device=lambda rank: devices[rank % len(devices)]) as group:
        digests = {
            "group_sums": args.group_sums and group_sums(args.group_sums, group),
            "pagerank": args.pagerank and pagerank(args.pagerank, group),
            "gcn": args.gcn and gcn(args.gcn, args.seed, args.epochs, group),
        }
    for job, digest in digests.items():
        if digest and group.rank == 0:
            print(job, "digest", digest)


if __name__ == "__main__":
    main()
