#!/usr/bin/env python3
"""Time each workload of `lockstride bench` beside its peers, in one run and on the same inputs.

Needs torch, numpy and scipy, and torch_geometric for the graph networks' training.
PyTorch runs on CUDA if it can and the device is not the CPU. The output is Markdown.
"""

import argparse
import itertools
import json
import math
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workloads

DTYPES = {"F16": np.float16, "F32": np.float32, "F64": np.float64, "I64": np.int64}
# The flag that gives each job its real input.
JOBS = {"gpt2": "model", "gcn": "graph", "cg": "system"}


def read_safetensors(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    arrays = {}
    for name, about in json.loads(data[8:start]).items():
        first, end = about["data_offsets"]
        arrays[name] = (
            np.frombuffer(data[start + first : start + end], DTYPES[about["dtype"]]).reshape(about["shape"]).copy()
        )
    return arrays


def median_seconds(work: Callable[[], Any], budget: float, wait: Callable[[], None]) -> float:
    """The first tenth of the samples only warm up."""
    times: list[float] = []
    while len(times) < 6 or (sum(times) < budget and len(times) < 10_000):
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1 + len(times) // 10 :])


def peak_bytes(work: Callable[[], Any]) -> int:
    """How far one call raises the memory of PyTorch's tensors on the CPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return int(max(itertools.accumulate(changes, initial=0)))


def check(name: str, got: Any, want: Any) -> None:
    got = got.cpu().numpy() if torch.is_tensor(got) else got
    if name.endswith((" rand", " randn")):
        # Another generator gives other numbers, of the same distribution.
        np.testing.assert_allclose([got.mean(), got.std()], [want.mean(), want.std()], atol=0.01, err_msg=name)
        return
    if " train/g" in name:
        # Another generator drops other values, which moves the first loss a little.
        np.testing.assert_allclose(got, want, rtol=0.02, err_msg=name)
        return
    if " square/" in name:
        # A peer may order a row's entries differently, and drop one that cancels.
        got, want = np.sort(np.pad(got, (0, want.size - got.size))), np.sort(want)
    # Conjugate gradients magnify each rounding error.
    slack = (
        (1e10 if " cg/" in name else 4 if want.dtype == np.float16 else 2000)
        * np.finfo(want.dtype).eps
        * np.abs(want).max()
    )
    np.testing.assert_allclose(got.reshape(want.shape), want, rtol=0, atol=slack, err_msg=name)


def burn(binary: str, name: str, export: Path, want: Any) -> dict[str, float]:
    result = export.with_name("burn.f32")
    done = subprocess.run([binary, name, export, result], stdout=subprocess.PIPE, text=True, check=True)
    if not done.stdout:
        return {}
    check(f"burn, {name}", np.fromfile(result, np.float32), want)
    return {"burn": float(done.stdout.split()[1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of the lockstride command")
    parser.add_argument("matrices", nargs="*", help="sparse matrices to time as well")
    for flag in JOBS.values():
        parser.add_argument(f"--{flag}", metavar="FILE", help="as for `lockstride bench`")
    parser.add_argument("--device", default="cpu", help="such as cpu, cuda or wgpu:1")
    parser.add_argument("--filter", default="", help="only the workloads whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each, in each round")
    parser.add_argument("--rounds", type=int, default=3, help="how often the sides take turns; the median counts")
    parser.add_argument("--burn", metavar="BINARY", help="time this build of benches/peers/burn, and no other peer")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here, for scripts/draw.py")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    peer = "cuda" if not args.device.startswith("cpu") and torch.cuda.is_available() else "cpu"
    wait = torch.cuda.synchronize if peer == "cuda" else lambda: None

    def ours(matrices: list[str], *flags: Any) -> str:
        command = [args.binary, "bench", "--device", args.device, *(f"--matrix={path}" for path in matrices), *flags]
        command += [f"--{flag}={path}" for flag in JOBS.values() if (path := getattr(args, flag))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stdout + done.stderr)
        return done.stdout

    names = ours(args.matrices, "--list", "--filter", args.filter).splitlines()
    # Last, since PyTorch's CUDA kernel may fault on these, which ends the process.
    names.sort(key=lambda name: name.startswith("group-sums"))
    if not args.burn:
        print(f"PyTorch {torch.__version__} on {peer}, {torch.get_num_threads()} threads\n")
    print("| Workload | Ours, ms | Of copy | Peers, ms | Speed over the fastest |\n|---|---|---|---|---|", flush=True)
    products, peaks, rows = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        export, report = Path(folder, "workload.safetensors"), Path(folder, "report.json")
        for name in names:
            own = [path for path in args.matrices if f"/{Path(path).name.split('.')[0]}" in name]
            times: dict[str, list[float]] = {}
            shares = []
            for turn in range(args.rounds):
                flags = ["--json", report] + (["--export", export] if turn == 0 else [])
                ours(own, "--only", name, "--seconds", str(args.seconds), *flags)
                if turn == 0:
                    arrays = read_safetensors(export)
                    want = arrays.pop("result")
                results = json.loads(report.read_text())
                row = results["workloads"][0]
                kernels = (row["timing"].get("kernels") or row["timing"]["call"])["median"]
                shares.append(row["bytes"] / kernels / results["copy_bytes_per_second"] if kernels else 0)
                found = {"ours": row["timing"]["call"]["median"]}
                if args.burn:
                    found |= burn(args.burn, name, export, want)
                for label, work in {} if args.burn else workloads.peers(name, arrays, want, peer).items():
                    check(f"{label}, {name}", work(), want)
                    found[label] = median_seconds(work, args.seconds, wait)
                    if turn == 0 and peer == "cpu" and name.startswith("train/"):
                        peaks.append(
                            f"| {name} | {row['peak_bytes'] / 2**20:.1f} | {label} {peak_bytes(work) / 2**20:.1f} |"
                        )
                for label, seconds in found.items():
                    times.setdefault(label, []).append(seconds)
            medians = {label: statistics.median(each) for label, each in times.items()}
            # Within each round, since a shared machine's speed drifts.
            rounds = zip(times.pop("ours"), *times.values(), strict=True)
            ratio = statistics.median(min(theirs, default=math.nan) / mine for mine, *theirs in rounds)
            seconds = medians.pop("ours")
            listed = ", ".join(f"{label} {theirs * 1e3:.3g}" for label, theirs in medians.items())
            print(
                f"| {name} | {seconds * 1e3:.3g} | {statistics.median(shares):.0%} | {listed} | {ratio:.2f} |",
                flush=True,
            )
            rows.append({"name": name, "seconds": seconds, "peers": medians, "ratio": ratio if medians else None})
            # The same pattern with ordinary values would count a matrix twice.
            if name.startswith(("product/", "group-sums/")) and not name.endswith("-ordinary") and medians:
                products.append(ratio)
    if args.json:
        about = {"format": 1, "device": args.device, "torch": torch.__version__, "threads": torch.get_num_threads()}
        args.json.write_text(json.dumps(about | {"workloads": rows}, indent=1) + "\n")
    if peaks:
        print("\n| Workload | Our peak, MiB | The peer's, MiB |\n|---|---|---|", *peaks, sep="\n")
    if products:
        print(f"\nThe geometric mean over the repeated sparse products is {statistics.geometric_mean(products):.2f}.")


if __name__ == "__main__":
    main()
