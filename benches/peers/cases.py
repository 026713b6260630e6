"""Runs a case through the `lockstride` command, with NumPy arrays in and out."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

Step = dict[str, Any]


def run(binary: str, device: str, arrays: dict[str, Any], steps: list[Step]) -> Any:
    """Give `arrays` to `steps` by name, and return the value named `out`."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        loads = [{"let": name, "op": "load", "path": f"{name}.npy"} for name in arrays]
        case = Path(folder, "case.json")
        case.write_text(json.dumps({"name": "case", "steps": loads + steps, "show": ["out"]}))
        command = [binary, "run", str(case), "--device", device, "--save", folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(f"{device}: {done.stdout}{done.stderr}")
        return np.load(json.loads(done.stdout)["values"]["out"]["file"])


def group_sums(codes: Any, table: Any, column: int) -> tuple[dict[str, Any], list[Step]]:
    """The arrays and steps that sum one column of `table` within the groups that `codes` [B, N] give."""
    batches, rows = codes.shape
    indices = np.stack([*np.indices(codes.shape), codes]).reshape(3, -1)
    shape = [batches, rows, int(codes.max()) + 1]
    return {"indices": indices, "ones": np.ones(codes.size), "table": table}, [
        {"let": "g", "op": "sparse_coo", "indices": "indices", "values": "ones", "shape": shape},
        {"let": "gt", "op": "transpose", "x": "g", "dim0": 1, "dim1": 2},
        {"let": "column", "op": "narrow", "x": "table", "dim": 1, "start": column, "length": 1},
        {"let": "x", "op": "expand", "x": "column", "shape": [batches, -1, -1]},
        {"let": "out", "op": "bmm", "x": "gt", "y": "x"},
    ]
