"""The training steps of `lockstride bench`, as a user of PyTorch and PyTorch Geometric would write them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

HEAD = 64


def on_a_graph(is_gat: bool, given: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    """PyTorch Geometric takes a list of edges or a CSR matrix, and either may be the faster."""
    from torch_geometric.nn import GATConv, GCNConv
    from torch_geometric.utils import coalesce, to_torch_csr_tensor

    features, (rate, p) = given["features"], (0.005, 0.6) if is_gat else (0.01, 0.5)

    def layer(number: int) -> Any:
        weight = given[f"{number}.weight"]
        if is_gat:
            heads, width = given[f"{number}.sender"].shape
            conv = GATConv(len(weight), width, heads, dropout=p).to(features.device)
            conv.att_src.data.copy_(given[f"{number}.sender"])
            conv.att_dst.data.copy_(given[f"{number}.receiver"])
        else:
            conv = GCNConv(*weight.shape, cached=True).to(features.device)
        conv.lin.weight.data.copy_(weight.t())
        return conv

    def trainer(graph: Any) -> Callable[[], Any]:
        first, second = layer(0), layer(1)
        optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], rate, weight_decay=5e-4, fused=True)

        def epoch() -> Any:
            x = (F.elu if is_gat else F.relu)(first(F.dropout(features, p), graph))
            loss = F.cross_entropy(second(F.dropout(x, p), graph)[given["train"]], given["classes"])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return epoch

    edges = coalesce(given["edges"])
    return {"PyG": trainer(edges), "PyG CSR": trainer(to_torch_csr_tensor(edges.flip(0), size=len(features)))}


def transformer(given: dict[str, Any]) -> Callable[[], Any]:
    tokens = given["tokens"]
    weights = {name: weight.clone().requires_grad_() for name, weight in given.items() if name != "tokens"}
    optimizer = torch.optim.AdamW(weights.values(), 1e-4, fused=True)

    def norm(name: str, x: Any) -> Any:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(name: str, x: Any) -> Any:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def next_token_loss() -> Any:
        x = F.embedding(tokens[:, :-1], weights["words"]) + weights["places"]
        for layer in range(sum(name.endswith("norm1.bias") for name in weights)):
            parts = linear(f"{layer}.attend", norm(f"{layer}.norm1", x)).view(*x.shape[:2], 3, -1, HEAD)
            mixed = F.scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4), is_causal=True)
            x = x + linear(f"{layer}.project", mixed.transpose(1, 2).flatten(2))
            hidden = F.gelu(linear(f"{layer}.widen", norm(f"{layer}.norm2", x)), approximate="tanh")
            x = x + linear(f"{layer}.narrow", hidden)
        return F.cross_entropy(F.linear(norm("norm", x).flatten(0, 1), weights["words"]), tokens[:, 1:].flatten())

    def step() -> Any:
        loss = next_token_loss()
        loss.backward()
        size = torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return torch.stack([loss.detach(), size])

    return step
