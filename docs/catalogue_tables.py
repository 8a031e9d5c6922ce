"""Writes the tables of metrics.md from the catalogue: `python docs/catalogue_tables.py`."""

import re
from pathlib import Path

from lightning_perceptra.metrics.catalogue import SECTIONS
from lightning_perceptra.metrics.measurement import Measurement

PAGE = Path(__file__).with_name("metrics.md")
HEAD = "| Column | Meaning | Needs |\n|---|---|---|\n"


def row(entry: Measurement) -> str:
    name = f"`{entry.name}`" + " †" * entry.audited
    cells = name, entry.meaning, "; ".join(need.what for need in entry.needs)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def with_tables(text: str) -> str:
    """`text`, with a current table below each section's heading."""
    for section, entries in SECTIONS.items():
        heading = re.search(rf"^### {section}\b.*\n\n((?:\|.*\n)*)", text, re.MULTILINE)
        if heading is None:
            raise SystemExit(f"{PAGE} has no heading '### {section}': add one.")
        text = text[: heading.start(1)] + HEAD + "".join(map(row, entries)) + text[heading.end(1) :]
    return text


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
