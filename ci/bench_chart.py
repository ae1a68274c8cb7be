"""Draws the report of `xdna-accel bench` as a chart, and fails if a workload misses its target.

Usage: bench_chart.py REPORT.json MODELS.json PEER.txt CHART.svg. MODELS.json is what
bench_models.py wrote. PEER.txt is what the vendor test of AMD's true-BF16 kernel printed, or empty.
"""

import json
import re
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from bench_models import LEAST_SHARE_ON_SMALL_PAGES, share_on_small_pages

WIDTH, LEFT, BAR, ROW, TOP = 1040, 270, 380, 28, 58
BF16_LIMIT = 2048
MAX_COMPILE_SECONDS = 0.1
# A Linear layer also packs megabytes of weights, and schedules the longest loop in the library.
MAX_LINEAR_SECONDS = 0.5


@dataclass
class Bar:
    title: str
    share: float
    label: str
    colour: str = "#2563a8"
    share_at_32_lanes: float | None = None


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def peer_bars(printed: str) -> list[Bar]:
    """AMD's design uses 16 cores, so its rate is doubled to stand beside ours."""
    rates = [2 * int(rate) for rate in re.findall(r"(\d+) on the array", printed)]
    title = "AMD's BF16 kernel, 16 cores, doubled"
    best = sorted(rates)[-1:]
    return [
        Bar(title, rate / BF16_LIMIT, f"{number(rate)} MACs a cycle", "#8a8f98") for rate in best
    ]


def model_bar(result: dict[str, Any]) -> Bar:
    """A model's share is its floor over its warm time."""
    floor = max(result["floor_seconds"]["macs"], result["floor_seconds"]["ddr"])
    seconds, on_small_pages = (
        result[run]["seconds"]["median"] for run in ("fused", "fused_on_small_pages")
    )
    label = f"{1e3 * seconds:.2f} ms; floor {1e3 * floor:.2f}"
    bar = Bar(result["title"], floor / seconds, label, "#2e7d5b")
    if "extra_seconds_at_32_lanes" in result:
        slower = seconds + result["extra_seconds_at_32_lanes"]
        bar.share_at_32_lanes = floor / slower
        bar.label += f"; 32 lanes {1e3 * slower:.2f}"
    bar.label += f"; 4 KiB pages {1e3 * on_small_pages:.2f}"
    return bar


def draw(bars: list[Bar]) -> str:
    def text(x: float, y: float, words: str, more: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'

    def box(y: float, share: float, height: int, colour: str) -> str:
        width = BAR * share
        return f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'

    height = TOP + ROW * len(bars) + 6
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {style}>',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 22, "Share of the array's limit, simulated", 'font-size="15" font-weight="bold"'),
        text(12, 42, "The thin orange bars are for a chip that multiplies 32 BF16 lanes, not 64."),
    ]
    for index, bar in enumerate(bars):
        y = TOP + ROW * index
        parts.append(text(LEFT - 10, y + 14, bar.title, 'text-anchor="end"'))
        parts += [box(y, 1, 20, "#e6e9ee"), box(y, bar.share, 20, bar.colour)]
        if bar.share_at_32_lanes is not None:
            parts.append(box(y + 15, bar.share_at_32_lanes, 5, "#f0a030"))
        parts.append(text(LEFT + BAR + 10, y + 14, f"{bar.share:.0%}: {bar.label}"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    report, models, peer, chart = map(Path, sys.argv[1:])
    bars, missed = [], []
    for result in json.loads(report.read_text())["results"]:
        rate = result["rate"]
        bar = Bar(
            result["title"],
            rate["value"] / rate["limit"],
            f"{number(rate['value'])} {rate['unit']}",
        )
        if "at_32_lanes" in rate:
            bar.share_at_32_lanes = rate["at_32_lanes"] / rate["limit"]
        bars.append(bar)
        if rate["value"] < rate["target"]:
            missed.append(f"{bar.title}: {bar.label}, and the target is {number(rate['target'])}")
        if (share := share_on_small_pages(result)) < LEAST_SHARE_ON_SMALL_PAGES:
            missed.append(f"{bar.title}: it keeps {share:.0%} of its rate on 4 KiB pages")
        is_linear = result["name"].startswith("linear")
        if result["compile_seconds"] > (MAX_LINEAR_SECONDS if is_linear else MAX_COMPILE_SECONDS):
            missed.append(f"{bar.title}: compiled in {result['compile_seconds']:.2f} s")
    bars += peer_bars(peer.read_text())
    for result in json.loads(models.read_text())["results"]:
        bar, target = model_bar(result), result["target_seconds"]
        bars.append(bar)
        print(f"{bar.title}: {bar.label}, simulated")
        if result["fused"]["seconds"]["median"] > target:
            missed.append(f"{bar.title}: the target is {1e3 * target:.1f} ms")
    chart.write_text(draw(bars))
    if missed:
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
