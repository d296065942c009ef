"""The chart of docs/performance.md."""

import matplotlib.pyplot as plt

COLOURS = {"svir": "#1f6fb2", "orjson loop": "#a9a9a9", "SDK": "#d9822b"}


def draw(table, path):
    """Draw the decoder's table, for the long streams."""
    rows = [dict(zip(table.header, row, strict=True)) for row in reversed(table.rows)]
    rows = [row for row in rows if row["events"] > 100]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 1.4 + 0.5 * len(rows)), layout="constrained")
    for offset, (who, colour) in zip((0.27, 0, -0.27), COLOURS.items(), strict=True):
        places = [position + offset for position in range(len(rows))]
        bars = axes.barh(places, [row[who] for row in rows], 0.25, color=colour, label=who)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row["stream"] for row in rows])
    axes.set_xscale("log")
    axes.set_xlim(0.1, 100)
    axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.set_xlabel("CPU, times a json.loads loop (less is better)")
    figure.legend(loc="outside upper right", ncols=len(COLOURS), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
