"""Draws `tarn-bench --output jsonl` from standard input as SVG: one group of bars for each case."""

import argparse
import json
import re
import sys
from collections import defaultdict
from html import escape

LABELS, BARS, ROW = 290, 380, 18


def spell(rate: float) -> str:
    return f"{rate / 1e6:.3g} M/s" if rate >= 1e6 else f"{rate / 1e3:.3g} k/s"


def draw(cases: dict[str, dict[str, float]]) -> str:
    """Each group has its own scale, on which the fastest fills the width."""
    shapes, y = [], 8
    for case, rates in cases.items():
        shapes.append(f'<text x="8" y="{y + 12}" font-weight="bold">{escape(case)}</text>')
        for system, rate in sorted(rates.items(), key=lambda item: -item[1]):
            width = BARS * rate / max(rates.values())
            colour = "#0b7285" if system == "tarn" else "#adb5bd"
            shapes += [
                f'<text x="{LABELS - 6}" y="{y + 12}" text-anchor="end">{escape(system)}</text>',
                f'<rect x="{LABELS}" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>',
                f'<text x="{LABELS + width + 6:.0f}" y="{y + 12}">{spell(rate)}</text>',
            ]
            y += ROW
        y += ROW // 2
    size = f'width="{LABELS + BARS + 80}" height="{y}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", help="a regular expression that a case's whole name must match")
    wanted = parser.parse_args().cases
    cases: dict[str, dict[str, float]] = defaultdict(dict)
    for row in map(json.loads, sys.stdin):
        if re.fullmatch(wanted, row["case"]):  # A system's first is the one with fewest threads.
            cases[row["case"]].setdefault(row["system"], row["per_second"])
    print(draw(cases))


if __name__ == "__main__":
    main()
