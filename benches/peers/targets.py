#!/usr/bin/env python3
"""Set the timings in a folder of `scripts/gpu-check` beside the targets for a real GPU. The output is Markdown."""

import argparse
import json
import statistics
from collections.abc import Iterator
from pathlib import Path

BOUND_BY_MEMORY = [
    "copy/packed",
    "copy/transposed",
    "add/packed",
    "sum/rows",
    "sum/columns",
    "softmax/2048",
    "matmul/vector-4096",
]

# What was measured, its value if it was, and its target.
Row = tuple[str, float | None, float]


def speeds(report: Path) -> dict[str, float]:
    """The bytes in a second of each workload that was timed, and of the driver's own copy."""
    results = json.loads(report.read_text())
    timed = [row for row in results["workloads"] if row.get("timing") and row["name"] in BOUND_BY_MEMORY]
    found = {
        row["name"]: row["bytes"] / (row["timing"].get("kernels") or row["timing"]["call"])["median"] for row in timed
    }
    return found | {"driver": results["copy_bytes_per_second"]}


def of_memory(folder: Path) -> Iterator[Row]:
    devices = {path.stem.removeprefix("bench-"): speeds(path) for path in sorted(folder.glob("bench-*.json"))}
    cuda = devices.pop("cuda-0", {})
    for name in BOUND_BY_MEMORY:
        yield f"{name} on cuda-0, over the driver's copy", cuda[name] / cuda["driver"] if name in cuda else None, 0.85
        for device, own in devices.items():
            yield (
                f"{name} on {device}, over cuda-0",
                own[name] / cuda[name] if name in own and name in cuda else None,
                0.8,
            )


def beside_pytorch(table: str) -> Iterator[Row]:
    """Reads the output of `speed.py`. On CUDA, PyTorch calls cuSPARSE, and cuBLAS without TF32."""
    ratios: dict[tuple[str, str], float] = {}
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) == 7 and cells[3].endswith("%"):
            for peer, _, time in (each.rpartition(" ") for each in cells[4].split(", ")):
                ratios[cells[1], peer] = float(time) / float(cells[2])
    products = [
        ratio for (name, peer), ratio in ratios.items() if name.startswith("product/") and peer == "PyTorch CSR"
    ]
    yield (
        "sparse products over cuSPARSE, geometric mean",
        statistics.geometric_mean(products) if products else None,
        1.4,
    )
    for name in ("group-sums/4125", "group-sums/41250"):
        yield f"{name} over torch.bmm", ratios.get((name, "torch.bmm")), 10
    yield "matmul/square-fused over cuBLAS", ratios.get(("matmul/square-fused", "PyTorch")), 0.8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    peers = folder / "peers.md"
    print("| Speed of | Measured | Target | Verdict |\n|---|---|---|---|")
    for what, value, target in [*of_memory(folder), *beside_pytorch(peers.read_text() if peers.exists() else "")]:
        found = (
            f"| {target} | not measured"
            if value is None
            else f"{value:.2f} | {target} | {'met' if value >= target else 'MISSED'}"
        )
        print(f"| {what} | {found} |")


if __name__ == "__main__":
    main()
