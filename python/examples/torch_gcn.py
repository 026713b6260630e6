"""Trains a graph convolutional network in PyTorch. Only its sparse products are lockstride's.

python python/examples/torch_gcn.py cora.npz
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F

from lockstride.torch import matmul


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", help="an .npz of features, labels, edges, and the nodes to train and to test")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    data = {name: torch.from_numpy(array) for name, array in np.load(args.graph).items()}
    labels, train, test, edges = (data[name].long() for name in ("labels", "train", "test", "edges"))
    features = F.normalize(data["features"].float(), p=1)
    ends = torch.unique(torch.cat([edges.flip(0), torch.arange(len(labels)).expand(2, -1)], dim=1), dim=1)
    scales = ends[0].bincount().rsqrt()[ends].prod(0)
    links = torch.sparse_coo_tensor(ends, scales, check_invariants=True)

    first = torch.nn.Linear(features.shape[1], 16, bias=False)
    second = torch.nn.Linear(16, int(labels.max()) + 1, bias=False)
    optimizer = torch.optim.Adam([first.weight, second.weight], lr=0.01, weight_decay=5e-4)

    def forward(is_training: bool) -> torch.Tensor:
        hidden = matmul(links, first(features)).relu()
        return matmul(links, second(F.dropout(hidden, 0.5, is_training)))

    for _ in range(200):
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(forward(True)[train], labels[train]))
        optimizer.step()
    print(f"accuracy {(forward(False).argmax(1) == labels)[test].float().mean():.3f}")


if __name__ == "__main__":
    main()
