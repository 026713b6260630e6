"""Trains a graph convolutional network. It ends with the digests of the Rust example `train_gnn`, on any device.

python python/examples/train_gcn.py cora.npz --device wgpu --seed 1
"""

import argparse
from collections.abc import Mapping

import lockstride as ls
from lockstride import nn, train
from lockstride.sparse import SparseArray


def normalised(edges: ls.Array, nodes: int) -> SparseArray:
    """The adjacency matrix with self loops, each entry divided by the square roots of both its nodes' degrees."""
    ones = ls.ones(edges.shape[1], dtype=ls.float32, device=edges.device)
    loops = ls.sparse.eye(nodes, dtype=ls.float32, device=edges.device)
    links = (ls.sparse.from_coo(edges[::-1], ones, (nodes, nodes)) + loops).with_values(1)
    roots = ls.sqrt(links.sum(1, keepdims=True))
    return links / roots / roots.T


def forward(
    weights: train.Parameters | Mapping[str, ls.Array],
    links: SparseArray,
    x: SparseArray,
    generator: ls.Generator | None,
) -> ls.Array:
    """Each node's logits. With a generator, this is a pass of training, with dropout."""
    if generator:
        x = x.with_values(nn.dropout(x.values(), 0.5, generator))
    hidden = nn.relu(links @ (x @ weights["0.weight"]) + weights["0.bias"])
    if generator:
        hidden = nn.dropout(hidden, 0.5, generator)
    return links @ (hidden @ weights["1.weight"]) + weights["1.bias"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graph", help="an .npz of features, labels, edges, and the nodes to train, for validation and to test"
    )
    parser.add_argument("--device", default="best")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    device, generator = ls.Device(args.device), ls.Generator(args.seed)
    data = ls.io.load_all(args.graph, device=device)
    features, labels = ls.sparse.from_dense(ls.astype(data["features"], ls.float32)), data["labels"]
    features = features / features.with_values(abs(features.values())).sum(1, keepdims=True)
    links = normalised(data["edges"], labels.size)

    def judge(logits: ls.Array, part: str) -> tuple[ls.Array, ls.Array]:
        """The loss and the accuracy on some of the nodes."""
        logits, classes = logits[data[part]], labels[data[part]]
        is_right = ls.argmax(logits, axis=1) == classes
        return nn.cross_entropy(logits, classes), ls.mean(ls.astype(is_right, ls.float32))

    weights = {}
    for layer, shape in enumerate([(features.shape[1], 16), (16, int(ls.max(labels)) + 1)]):
        weights[f"{layer}.weight"] = train.init("xavier_uniform", shape, generator, dtype=ls.float32, device=device)
        weights[f"{layer}.bias"] = ls.zeros(shape[1], dtype=ls.float32, device=device)
    parameters = train.Parameters(weights)
    optimizer = train.Optimizer.adam(parameters, 0.01, weight_decay=5e-4)

    best, least_loss, top_accuracy = weights, ls.inf, 0.0
    for _ in range(args.epochs):
        optimizer.step(judge(forward(parameters, links, features, generator), "train")[0].backward())
        loss, accuracy = map(float, judge(forward(weights, links, features, None), "validation"))
        if loss <= least_loss and accuracy >= top_accuracy:
            best = {name: ls.asarray(weight, copy=True) for name, weight in weights.items()}
        least_loss, top_accuracy = min(least_loss, loss), max(top_accuracy, accuracy)

    print(f"the last epoch's weights have the digest {parameters.digest()}")
    accuracy = float(judge(forward(best, links, features, None), "test")[1])
    print(f"accuracy {accuracy:.3f} digest {train.Parameters(best).digest()}")


if __name__ == "__main__":
    main()
