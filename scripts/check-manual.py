#!/usr/bin/env python3
"""Fail if a link of the manual is broken, if the book lacks a page, or if a page's Rust code is no doctest."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """Each file that the page links to, with the anchor in it."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def faults(page: Path) -> Iterator[str]:
    is_in_the_book = page.is_relative_to(DOCS)
    for file, anchor in links(page):
        if not file.exists() or (anchor and anchor not in anchors(file)):
            yield f"its link to {file.name}#{anchor} is broken"
        elif is_in_the_book and not file.is_relative_to(DOCS):
            yield f"its link to {file.name} leaves the book"
    contents = DOCS / "SUMMARY.md"
    if is_in_the_book and page != contents and (page, "") not in links(contents):
        yield "docs/SUMMARY.md does not list it"
    included = f'include_str!("../{page.relative_to(ROOT).as_posix()}")'
    if "```rust" in page.read_text(encoding="utf-8") and included not in (ROOT / "src/lib.rs").read_text(
        encoding="utf-8"
    ):
        yield "src/lib.rs does not run its code"


def main() -> None:
    pages = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
    if found := [f"{page.relative_to(ROOT)}: {fault}" for page in pages for fault in faults(page)]:
        raise SystemExit("\n".join(found))


if __name__ == "__main__":
    main()
