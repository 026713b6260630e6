#!/usr/bin/env python3
"""Print the library's public API, one item a line. CI compares it with `docs/public-api.txt`.

    scripts/public-api.py > docs/public-api.txt

It reads rustdoc's pages, because rustdoc's JSON needs a nightly compiler.
"""

import html
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

# Their methods belong to another crate.
FOREIGN = {"f16", "bf16"}


def cargo(*arguments: str) -> str:
    environment = os.environ | {"RUSTDOCFLAGS": "--deny warnings"}
    root = Path(__file__).parent.parent
    return subprocess.run(
        ["cargo", *arguments], cwd=root, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a href=\"#\" class=\"tooltip\".*?</a>", "", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div").replace("</div>", " ")))
    # Where rustdoc breaks a line does not matter.
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")").rstrip(",")


def lines(page: str) -> Iterator[str]:
    """An item's declaration, its methods, and its traits, without auto traits and blanket rules."""
    own = re.split('<h2 id="(?:synthetic-implementations|blanket-implementations|aliased-type)"', page)[0]
    is_inherent = False
    for match in re.finditer(r'<(pre|h3|h4) class="(?:rust item-decl|code-header)">(.*?)</\1>', own, re.DOTALL):
        text = plain(match[2])
        if match[1] == "h3":
            is_inherent = " for " not in text
        if match[1] == "pre" or (match[1] == "h4") == is_inherent or text.startswith("type "):
            yield text


def main() -> None:
    cargo("doc", "--quiet", "--locked", "--no-deps", "--features", "mpi,ndarray,wgpu-31")
    about = json.loads(cargo("metadata", "--no-deps", "--format-version", "1"))
    package = next(package for package in about["packages"] if package["name"] == "lockstride")
    found = {f"feature {name}" for name in package["features"]}
    found |= {f"default feature {name}" for name in package["features"]["default"]}
    folder = Path(about["target_directory"], "doc", "lockstride")
    for page in re.findall(r'<li><a href="([^"#]*\.html)">', (folder / "all.html").read_text()):
        path = re.sub(r"\w+\.(\w+)\.html", r"\1", page).replace("/", "::")
        if path in FOREIGN:
            found.add(f"{path}: re-exported")
            continue
        found |= {f"{path}: {line}" for line in lines((folder / page).read_text())}
    print("\n".join(sorted(found)))


if __name__ == "__main__":
    main()
