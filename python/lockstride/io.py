"""Arrays in files: Matrix Market, NumPy's `.npy` and `.npz`, SciPy's sparse `.npz`, and safetensors."""

from ._core import (
    load as load,
    load_all as load_all,
    map_safetensors as map_safetensors,
    save_mtx as save_mtx,
    save_npy as save_npy,
    save_npz as save_npz,
    save_safetensors as save_safetensors,
    save_sparse_npz as save_sparse_npz,
)
