"""Draws the `cache-` cases of `tarn-bench lookup --output jsonl`, from standard input, as SVG."""

import json
import math
import re
import sys
from collections import defaultdict

LEFT, TOP, WIDTH, HEIGHT = 70, 16, 480, 270
LOWEST_POWER, HIGHEST_POWER, MOST_PERCENT = 4, 8, 150

Curves = dict[tuple[str, str], dict[int, float]]


def x_of(percent: float) -> float:
    return LEFT + WIDTH * percent / MOST_PERCENT


def y_of(rate: float) -> float:
    return TOP + HEIGHT * (HIGHEST_POWER - math.log10(rate)) / (HIGHEST_POWER - LOWEST_POWER)


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def line(points: list[tuple[float, float]], style: str) -> str:
    spelled = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{spelled}" fill="none" {style}/>'


def draw(curves: Curves) -> str:
    shapes = []
    for power, label in enumerate(["10 k/s", "100 k/s", "1 M/s", "10 M/s", "100 M/s"]):
        y = y_of(10 ** (LOWEST_POWER + power))
        shapes += [line([(LEFT, y), (LEFT + WIDTH, y)], 'stroke="#e9ecef"')]
        shapes += [text(LEFT - 8, y + 4, label, "end")]
    for percent in sorted({percent for rates in curves.values() for percent in rates}):
        shapes.append(text(x_of(percent), TOP + HEIGHT + 18, f"{percent} %", "middle"))
    title = "Cache, as a share of the table's raw bytes"
    shapes.append(text(LEFT + WIDTH / 2, TOP + HEIGHT + 38, title, "middle"))
    for number, ((system, keys), rates) in enumerate(sorted(curves.items(), reverse=True)):
        style = f'stroke="{"#0b7285" if system == "tarn" else "#868e96"}" stroke-width="2"'
        style += ' stroke-dasharray="5 4"' if keys == "uniform" else ""
        shapes.append(line([(x_of(at), y_of(rate)) for at, rate in sorted(rates.items())], style))
        y = TOP + 14 + 16 * number
        shapes += [line([(LEFT + 10, y), (LEFT + 40, y)], style)]
        shapes += [text(LEFT + 46, y + 4, f"{system}, {keys}", "start")]
    size = f'width="{LEFT + WIDTH + 30}" height="{TOP + HEIGHT + 50}"'
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


def main() -> None:
    curves: Curves = defaultdict(dict)
    for row in map(json.loads, sys.stdin):
        if case := re.fullmatch(r"cache-(\d+)-(skewed|uniform)", row["case"]):
            curves[row["system"], case[2]][int(case[1])] = row["per_second"]
    print(draw(curves))


if __name__ == "__main__":
    main()
