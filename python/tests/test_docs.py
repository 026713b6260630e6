"""Runs the Python code of the manual and of the docstrings."""

import doctest
import importlib
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = [
    "lockstride",
    *(f"lockstride.{name}" for name in ("autograd", "copies", "distributed", "io", "nn", "sparse", "torch", "train")),
]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


PAGES = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md") if blocks(page))


@pytest.mark.parametrize("page", PAGES)
def test_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page)), {})  # noqa: S102


def test_the_readme_gives_the_digest_of_the_rust_example(device, examples, capsys):
    # The simulator takes a while for each row.
    rows = "90" if device.is_simulated and not os.environ.get("LOCKSTRIDE_DEEP") else "4125"
    exec(blocks("README.md")[0].replace('"cpu"', repr(device.backend)).replace("4125", rows), {})  # noqa: S102
    printed = subprocess.run([f"{examples}/group_sums", rows, "cpu"], capture_output=True, text=True, check=True).stdout
    assert re.search(r"digest (\w{16})", printed)[1] == capsys.readouterr().out[:16]


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    module = importlib.import_module(name)
    assert module.__doc__ and doctest.testmod(module).failed == 0
    public = [value for key, value in vars(module).items() if not key.startswith("_") and callable(value)]
    assert [value for value in public if value.__module__.startswith("lockstride") and not value.__doc__] == []
