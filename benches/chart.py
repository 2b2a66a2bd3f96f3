#!/usr/bin/env python3
"""Draw the results of `compare.py --json` as a chart, and print them as a Markdown table. Needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

RATIOS = {"steady": "warm call", "first": "compile and first call"}


def draw_chart(rows: dict, path: str) -> None:
    figure = Figure(figsize=(9, 0.22 * len(rows) + 1), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(RATIOS), sharey=True), RATIOS.items(), strict=True):
        ratios = [row[key] for row in rows.values()]
        bars = axes.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color="#b7410e")
        axes.bar_label(bars, [f"{ratio:.3g}" for ratio in ratios], padding=2, fontsize=8)
        axes.set(
            xscale="log", xlim=(0.4 * min(1, *ratios), 2 * max(ratios)), title=title, xlabel="times as fast as XLA:CPU"
        )
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(y=0.01)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", help="a file from compare.py --json")
    parser.add_argument("--chart", help="the picture to write")
    options = parser.parse_args()
    rows = json.loads(Path(options.results).read_text())["rows"]
    rows = dict(sorted(rows.items(), key=lambda item: item[1]["steady"]))
    if options.chart:
        draw_chart(rows, options.chart)
    print("| Workload | XLA, ms | Ferro, ms | Steady | XLA first, ms | Ferro first, ms | First | Memory |")
    print("| --- |" + " ---: |" * 7)
    for name, row in reversed(rows.items()):
        cells = [f"{row['xla'][key] * 1e3:.4g} | {row['ferro'][key] * 1e3:.3g} | {row[key]:.3g}" for key in RATIOS]
        print(f"| {name} | {' | '.join(cells)} | {row['memory']:.2f} |")


if __name__ == "__main__":
    main()
