"""The table and the plot of measured ratios in `docs/speed.md`."""

from matplotlib.figure import Figure

from benchmarks.harness.pages import DOCS_DIRECTORY, write_block
from benchmarks.harness.report import format_number


def write_summary(headlines):
    lines = ["| Work | Against | Times as fast |", "| --- | --- | --- |"]
    for row in headlines:
        lines.append(f"| {row['work']} | {row['against']} | {format_number(row['ratio'])} |")
    write_block("summary", "\n".join(lines))
    plot_ratios(headlines[::-1]).savefig(DOCS_DIRECTORY / "images" / "speed.png", dpi=110)


def plot_ratios(headlines):
    """Draw a bar from 1 to each ratio, on a logarithmic axis."""
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(headlines)), layout="constrained")
    axes, positions = figure.subplots(), range(len(headlines))
    ratios = [row["ratio"] for row in headlines]
    colors = ["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios]
    axes.barh(positions, [ratio - 1 for ratio in ratios], 0.6, left=1, color=colors)
    for position, ratio in enumerate(ratios):
        axes.text(1.1 * max(ratio, 1), position, f"{format_number(ratio)}×", va="center")
    labels = [f"{row['work']}, vs {row['against']}".replace("`", "") for row in headlines]
    axes.set_yticks(positions, labels)
    limits = min([1, *ratios]) / 2, 4 * max([1, *ratios])
    axes.set(xscale="log", xlabel="times as fast", xlim=limits)
    axes.xaxis.set_major_formatter(lambda value, _: format_number(value))
    axes.minorticks_off()
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
