#!/usr/bin/env python3
"""Draw the README's pictures: the conformance matrix from `reports/`, and the speed chart from `benches/peers/cpu.json`."""

import argparse
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
WIDTH, LINE = 900, 20
GOOD, BAD, ABSENT, FAINT = "#2a8f5a", "#d1495b", "#d9d9d9", "#666"

SUITE = "release-0.1"
KINDS = {"gpu": "real GPU", "cpu": "real CPU", "software": "software driver", "simulated": "simulated"}

# The workloads of the speed chart, with their labels. They are fixed here, whichever side wins.
CHART = {
    "group-sums/41250": "Group sums: 50 sparse products in a batch",
    "product/pubmed/1": "Sparse × 1 column",
    "product/pubmed/64": "Sparse × 64 columns",
    "sampled": "Dense × dense on a sparse pattern",
    "square/pubmed": "Sparse × sparse",
    "coalesce": "Coalescing a million entries",
    "copy/transposed": "A transposed copy",
    "sum/rows": "Row sums",
    "softmax/512": "Softmax",
    "matmul/square": "Dense product, 1024³",
    "matmul/square-fused": "The same, with fused multiply-adds",
    "1000-tiny-ops": "1,000 tiny additions",
    "gpt2/prompt/model": "distilgpt2: a prompt of 512 tokens",
    "gpt2/token/model": "distilgpt2: the next token",
    "resnet-18": "ResNet-18 on one image",
    "cg/50-steps/bcsstk13": "Conjugate gradients",
    "train/gcn/cora": "Training a GCN on Cora",
    "train/gat/cora": "Training a GAT on Cora",
    "train/transformer": "Training a small transformer",
}


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f"<text x='{x:.1f}' y='{y:.1f}' text-anchor='{anchor}' {style}>{escape(words)}</text>"


def box(x: float, y: float, width: float, colour: str) -> str:
    return f"<rect x='{x:.1f}' y='{y}' width='{width:.1f}' height='14' fill='{colour}'/>"


def picture(title: str, caption: str, lines: int, parts: list[str]) -> str:
    """`parts` take so many lines, which start below the title and the caption."""
    start = f"<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{(lines + 3) * LINE}' font-family='sans-serif' font-size='12'>"
    heading = [
        text(10, LINE, title, style="font-size='14' font-weight='bold'"),
        text(10, 2 * LINE - 2, caption, style=f"fill='{FAINT}'"),
    ]
    body = [f"<g transform='translate(0 {2.5 * LINE})'>", *parts, "</g>"]
    return "\n".join(
        [
            start,
            f"<title>{escape(title)}</title>",
            "<rect width='100%' height='100%' fill='white'/>",
            *heading,
            *body,
            "</svg>\n",
        ]
    )


def devices() -> Iterator[tuple[str, str, dict[str, Any], str]]:
    """Each device that ran the frozen suite: its kind, its label, that suite, and its id there."""
    for path in sorted((ROOT / "reports").glob("*.json")):
        report = json.loads(path.read_text())
        for suite in (suite for suite in report["suites"] if suite["name"] == SUITE):
            for device in report["devices"][1:]:
                if "unavailable" not in device:
                    name = device["description"].split(" [")[0].split(" (")[0]
                    where = report["platform"] if device["id"].startswith("cpu") else f"{name}, {report['platform']}"
                    yield device["kind"], f"{device['id'].split(':')[0]}: {where}", suite, device["id"]


def conformance() -> str:
    rows = sorted(devices(), key=lambda row: list(KINDS).index(row[0]))
    first = {op["name"]: op["digests"][rows[0][3]] for op in rows[0][2]["ops"]}
    left, parts = 480, []
    step = (WIDTH - left - 10) / len(first)
    for y, (kind, label, suite, device) in zip(range(0, len(rows) * LINE, LINE), rows):
        parts += [text(10, y + 11, KINDS[kind], style=f"fill='{FAINT}'"), text(110, y + 11, label)]
        own = {op["name"]: op["digests"].get(device) for op in suite["ops"]}
        for at, (name, digest) in enumerate(first.items()):
            colour = ABSENT if own.get(name) is None else GOOD if own[name] == digest else BAD
            parts.append(box(left + at * step, y, step - 0.8, colour))
    title = f"{rows[0][2]['cases']:,} frozen cases of {len(first)} ops, on {len(rows)} devices"
    caption = "Each column is an op. It is green where all its results have the bits of the first row, red where one differs, and grey where it did not run."
    return picture(title, caption, len(rows), parts)


def speed() -> str:
    results = json.loads((ROOT / "benches/peers/cpu.json").read_text())
    ratios = {row["name"]: row["ratio"] for row in results["workloads"]}

    def place(ratio: float) -> float:
        return 490 + 85 * math.log2(ratio)

    bottom, parts = len(CHART) * LINE, []
    for tick in (0.25, 0.5, 1, 2, 4, 8, 16):
        parts.append(f"<path d='M{place(tick)} 0V{bottom}' stroke='{FAINT if tick == 1 else ABSENT}'/>")
        parts.append(text(place(tick), bottom + 14, f"{tick}×", "middle", f"fill='{FAINT}'"))
    for y, (name, label) in zip(range(0, bottom, LINE), CHART.items()):
        ratio = ratios[name]
        low, high = sorted([place(1), place(ratio)])
        parts += [text(10, y + 11, label), box(low, y, high - low, GOOD if ratio >= 1 else BAD)]
        parts.append(text(high + 5, y + 11, f"{ratio:.2f}"))
    title = f"Speed on {results['threads']} CPU cores, over the fastest of PyTorch {results['torch'].rsplit('.', 1)[0]} and SciPy"
    return picture(
        title, "Above 1, lockstride is faster. The scale is logarithmic. No GPU has been timed.", len(CHART) + 1, parts
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a picture is out of date")
    is_check = parser.parse_args().check
    for name, drawing in [("conformance", conformance()), ("speed", speed())]:
        path = ROOT / f"docs/pictures/{name}.svg"
        if not is_check:
            path.write_text(drawing, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != drawing:
            raise SystemExit(f"{path} is out of date; run scripts/draw.py")


if __name__ == "__main__":
    main()
