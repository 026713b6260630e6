"""Each workload of `lockstride bench`, as PyTorch and SciPy do it best."""

import functools
from collections.abc import Callable
from typing import Any

import jobs
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
import training

Peers = dict[str, Callable[[], Any]]


def corner(x: Any) -> Any:
    side = len(x) * 3 // 4
    return x[:side, :side, :side]


def two_chains(x: Any, y: Any) -> Any:
    """1,000 additions, in two sums that take turns."""
    first, second = x, x
    for _ in range(500):
        first, second = first + y, second + y
    return first


DENSE: dict[str, Callable[[Any, Any], Any]] = {
    "copy/packed": lambda x, _: x.clone(),
    "copy/transposed": lambda x, _: x.t().contiguous(),
    "copy/nchw-to-nhwc": lambda x, _: x.permute(0, 2, 3, 1).contiguous(),
    "reshape/view": lambda x, _: x.reshape(-1),
    "reshape/copy": lambda x, _: x.t().reshape(-1),
    "add/packed": lambda x, y: x + y,
    "add/transposed": lambda x, _: x + x.t(),
    "sum/rows": lambda x, _: x.sum(1),
    "sum/columns": lambda x, _: x.sum(0),
    "sum/packed-prefix": lambda x, _: x.view(-1)[: corner(x).numel()].sum(),
    "sum/strided-corner": lambda x, _: corner(x).sum(),
    "matmul": lambda x, y: x @ y,
    "matmul/shared-weight": lambda x, y: x @ y,
    "matmul/vector": lambda x, y: x[0, 0] @ y,
    "matmul/vector-4096": lambda x, y: x[0, 0] @ y,
    "matmul/vector-transposed": lambda x, y: x[0, 0] @ y.t(),
    "matmul/few-rows-transposed": lambda x, y: x[0] @ y.t(),
    "dot": lambda x, y: torch.dot(x[0, 0], y[:, 0]),
    "softmax/200": lambda x, _: x.softmax(1),
    "softmax/512": lambda x, _: x.softmax(1),
    "softmax/2048": lambda x, _: x.softmax(1),
    "cumsum": lambda x, _: x.cumsum(0),
    "softmax/512-log": lambda x, _: x.log_softmax(1),
    "gelu": lambda x, _: F.gelu(x),
    "topk": lambda x, _: x.topk(50).values,
    "sort": lambda x, _: x.sort(stable=True).values,
    "1000-tiny-ops": lambda x, y: functools.reduce(torch.add, [y] * 1000, x),
    "1000-tiny-ops/replayed": lambda x, y: functools.reduce(torch.add, [y] * 1000, x),
    "1000-tiny-ops/replayed-unfused": two_chains,
}


def ready_made(indices: Any, values: Any, shape: Any, x: Any, device: str) -> Peers:
    """The peers' best case: batches are one block-diagonal CSR matrix with 32-bit indices, and `x` is packed."""
    *batches, rows, columns = shape
    batch = np.ravel_multi_index(tuple(indices[:-2]), batches) if batches else 0
    places = (batch * rows + indices[-2]).astype(np.int32), (batch * columns + indices[-1]).astype(np.int32)
    count = int(np.prod(batches))
    csr = scipy.sparse.csr_array((values, places), shape=(count * rows, count * columns))
    packed = np.ascontiguousarray(x.reshape(count * columns, -1))
    packed = packed[:, 0] if packed.shape[1] == 1 else packed
    parts = [torch.from_numpy(part).to(device) for part in (csr.indptr, csr.indices, csr.data, packed)]
    matrix = torch.sparse_csr_tensor(*parts[:3], csr.shape)
    found: Peers = {"PyTorch CSR": lambda: matrix @ parts[3]}
    return found | {"SciPy": lambda: csr @ packed} if device == "cpu" else found


def group_sums(codes: Any, table: Any, is_first: bool, device: str) -> Peers:
    (batches, rows), groups = codes.shape, 100
    indices, ones = np.stack([*np.indices(codes.shape), codes]).reshape(3, -1), np.ones(codes.size)
    one_hot = torch.sparse_coo_tensor(torch.from_numpy(indices), ones, (batches, rows, groups)).coalesce().to(device)
    x = torch.from_numpy(table).to(device).narrow(1, batches, 1).expand(batches, -1, -1)
    found = {} if is_first else ready_made(indices[[0, 2, 1]], ones, (batches, groups, rows), x.cpu().numpy(), device)
    return found | {"torch.bmm": lambda: torch.bmm(one_hot.transpose(1, 2), x)}


def first_product(given: dict[str, Any], arrays: dict[str, Any], is_transposed: bool) -> Peers:
    """From a matrix in sorted coordinates, which is how ours starts."""
    (rows, columns), shape = arrays["indices"].astype(np.int32), arrays["shape"].tolist()
    coo = scipy.sparse.coo_array((arrays["values"], (rows, columns)), shape=shape)
    built = torch.sparse_coo_tensor(given["indices"], given["values"], shape).coalesce()
    if is_transposed:
        coo, built = coo.T.tocsr().tocoo().T, built.t().coalesce().t()
    found: Peers = {"PyTorch COO": lambda: built @ given["x"], "via CSR": lambda: built.to_sparse_csr() @ given["x"]}
    return found | {"SciPy": lambda: coo @ arrays["x"]} if given["x"].is_cpu else found


def on_a_graph(name: str, given: dict[str, Any], arrays: dict[str, Any], want: Any) -> Peers:
    if name.startswith("scatter-max"):
        x, zeros = given["x"], given["x"].new_zeros(want.shape)
        index = given["index"][:, None].expand_as(x)
        x, zeros, index = (part.squeeze(1) for part in (x, zeros, index))
        return {"PyTorch": lambda: zeros.scatter_reduce(0, index, x, "amax", include_self=False)}
    coo = torch.sparse_coo_tensor(given["indices"], given["values"], arrays["shape"].tolist()).coalesce()
    if name.startswith("sparse-softmax"):
        return {"PyTorch": lambda: torch.sparse.softmax(coo, 1)._values()}
    # Neither peer sorts the columns of its result, as ours does.
    csr = scipy.sparse.csr_array((arrays["values"], tuple(arrays["indices"].astype(np.int32))), shape=coo.shape)
    parts = (torch.from_numpy(part).to(coo.device) for part in (csr.indptr, csr.indices, csr.data))
    matrix = torch.sparse_csr_tensor(*parts, coo.shape)
    found: Peers = {"PyTorch CSR": lambda: (matrix @ matrix).values()}
    return found | {"SciPy": lambda: (csr @ csr).data} if coo.is_cpu else found


def peers(name: str, arrays: dict[str, Any], want: Any, device: str) -> Peers:
    if name.startswith("group-sums"):
        return group_sums(arrays["codes"], arrays["table"], "-first" in name, device)
    if name.startswith("product/"):
        return ready_made(arrays["indices"], arrays["values"], arrays["shape"], arrays["x"], device)
    given = {key: torch.from_numpy(array).to(device) for key, array in arrays.items()}
    if name.startswith("first-product"):
        return first_product(given, arrays, name.endswith("transposed"))
    if name.startswith("gpt2/"):
        return {"PyTorch": lambda: jobs.gpt2(given)}
    if name.startswith("train/transformer"):
        return {"PyTorch": training.transformer(given)}
    if name.startswith("train/"):
        return training.on_a_graph(name.startswith("train/gat"), given)
    if name.startswith("resnet"):
        return {"PyTorch": lambda: jobs.resnet(given)}
    if name.startswith(("scatter-max", "sparse-softmax", "square")):
        return on_a_graph(name, given, arrays, want)
    if name == "layer-norm":
        return {"PyTorch": lambda: F.layer_norm(given["x"], given["bias"].shape, given["weight"], given["bias"])}
    if name == "cross-entropy":
        return {"PyTorch": lambda: F.cross_entropy(given["x"], given["target"])}
    if name.startswith("gcn/"):
        return {"PyTorch": jobs.gcn(given)}
    if name.startswith("cg/"):
        return jobs.cg(arrays, given)
    if name in ("rand", "randn"):
        return {"PyTorch": lambda: getattr(torch, name)(want.shape, device=device)}
    if name.startswith("matmul/") and name not in DENSE:
        return {"PyTorch": lambda: given["x"][0] @ given["y"]}
    if name.startswith("index-add"):
        return {"PyTorch": lambda: given["x"].new_zeros(want.shape).index_add_(0, given["index"], given["x"])}
    if name == "sampled":
        graph = torch.sparse_coo_tensor(given["indices"], given["values"], (len(given["x"]),) * 2).to_sparse_csr()
        return {"PyTorch CSR": lambda: torch.sparse.sampled_addmm(graph, given["x"], given["y"].t(), beta=0).values()}
    if name.startswith("coalesce"):
        shape = arrays["shape"].tolist()
        return {
            "PyTorch": lambda: torch.sparse_coo_tensor(given["indices"], given["values"], shape).coalesce().values()
        }
    if name in ("exp", "tanh"):
        # Into a tensor that exists, since page faults would hide the function's own time.
        out = given["x"].clone()
        return {"PyTorch with `out`": lambda: getattr(torch, name)(given["x"], out=out)}
    return {"PyTorch": lambda: DENSE[name](given["x"], given.get("y"))}
