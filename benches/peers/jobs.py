"""The whole jobs of `lockstride bench`, as a user of PyTorch or SciPy would write them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

HEAD = 64
RATE = 10.0
STEPS = 50


def gpt2(given: dict[str, Any]) -> Any:
    """The logits of the next token, with PyTorch's own kernels for the norms, attention and GELU."""
    tokens, cache, embedding = given["tokens"], given["cache"], given["wte.weight"]
    (batch, count), width = tokens.shape, embedding.shape[1]
    first = cache.shape[4] - count

    def norm(name: str, x: Any) -> Any:
        return F.layer_norm(x, [width], given[f"{name}.weight"], given[f"{name}.bias"])

    def linear(name: str, x: Any) -> Any:
        return torch.addmm(given[f"{name}.bias"], x, given[f"{name}.weight"])

    x = (embedding[tokens] + given["wpe.weight"][first : first + count]).view(-1, width)
    for layer, (keys, values) in enumerate(cache):
        parts = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        parts = parts.view(batch, count, 3, -1, HEAD).permute(2, 0, 3, 1, 4)
        cache[layer, :, :, :, first:] = parts[1:]
        mixed = F.scaled_dot_product_attention(parts[0], keys, values, is_causal=first == 0)
        x += linear(f"h.{layer}.attn.c_proj", mixed.transpose(1, 2).reshape(-1, width))
        hidden = linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))
        x += linear(f"h.{layer}.mlp.c_proj", F.gelu(hidden, approximate="tanh"))
    return F.linear(norm("ln_f", x.view(batch, count, width)[:, -1]), embedding)


def resnet(given: dict[str, Any]) -> Any:
    def conv(name: str, x: Any, stride: int) -> Any:
        weight = given[name]
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *given[f"{name}.norm"])

    x = F.max_pool2d(conv("stem", given["image"], 2).relu_(), 3, 2, 1)
    for block in range(8):
        stride = 2 if f"{block}.shortcut" in given else 1
        inner = conv(f"{block}.first", x, stride).relu_()
        x = conv(f"{block}.second", inner, 1).add_(x if stride == 1 else conv(f"{block}.shortcut", x, 2)).relu_()
    return F.linear(x.mean([2, 3]), given["fc.weight"], given["fc.bias"])


def gcn(given: dict[str, Any]) -> Callable[[], Any]:
    features, first, second = given["features"], given["first"], given["second"]
    coo = torch.sparse_coo_tensor(given["indices"], given["values"], [len(features)] * 2)
    links, backward = coo.to_sparse_csr(), coo.t().coalesce().to_sparse_csr()

    def epoch() -> Any:
        hidden = (links @ (features @ first)).relu()
        logits = links @ (hidden @ second)
        of_outputs = backward @ ((logits.softmax(1) - given["labels"]) * given["shares"])
        of_hidden = (of_outputs @ second.t()) * (hidden > 0)
        steps = features.t() @ (backward @ of_hidden), hidden.t() @ of_outputs
        return torch.cat([torch.add(old, step, alpha=-RATE).view(-1) for old, step in zip((first, second), steps)])

    return epoch


def solve(a: Any, diagonal: Any, b: Any) -> Any:
    """Conjugate gradients, on the arrays of either library."""
    x, residual, direction = b * 0, b * 1, b / diagonal
    size = float(residual @ direction)
    for _ in range(STEPS):
        if size == 0:
            break
        product = a @ direction
        step = size / float(direction @ product)
        x += direction * step
        residual -= product * step
        scaled = residual / diagonal
        last, size = size, float(residual @ scaled)
        direction = scaled + direction * (size / last)
    return x


def cg(arrays: dict[str, Any], given: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    shape = (len(arrays["b"]),) * 2
    csr = scipy.sparse.csr_array((arrays["values"], tuple(arrays["indices"].astype(np.int32))), shape=shape)
    parts = (torch.from_numpy(part).to(given["b"].device) for part in (csr.indptr, csr.indices, csr.data))
    matrix = torch.sparse_csr_tensor(*parts, shape)
    found = {"PyTorch CSR": lambda: solve(matrix, given["diagonal"], given["b"])}
    return found | {"SciPy": lambda: solve(csr, arrays["diagonal"], arrays["b"])} if given["b"].is_cpu else found
