"""What the plots have in common: one look, one axis of tasks, and small files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from numpy.typing import NDArray
from PIL import Image

Values = Sequence[float | None]

_PALETTE_SIZE = 128
_MARKERS = "os^D"


def panels(title: str, count: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    figure = Figure((max(6.4, 3.7 * count), height), dpi=110, layout="constrained")
    figure.suptitle(title, fontweight="bold", fontsize=11)
    every = [figure.add_subplot(1, count, place + 1) for place in range(count)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.set_axisbelow(True)
    return figure, every


def known(values: Values) -> bool:
    return any(value is not None for value in values)


def numbers(values: Values | Sequence[Values]) -> NDArray[np.float64]:
    """With NaN for None, which is left undrawn."""
    return np.array(values, dtype=float)


def colour(index: int) -> ColorType:
    return colormaps["tab10"](index % 10)


def name_columns(axes: Axes, names: Sequence[str]) -> None:
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.5, len(names) - 0.5)


def over_tasks(axes: Axes, tasks: Sequence[str], title: str, top: float | None = None) -> None:
    """Finishes a panel whose points are the stages of a run. Call it after drawing them."""
    name_columns(axes, tasks)
    axes.set_title(title, fontsize=9)
    axes.set_xlabel("After learning", fontsize=8)
    axes.grid(axis="y", color="0.9")
    axes.set_ylim(0, top or 1.08 * max(axes.dataLim.y1, 1e-3))


def curve(axes: Axes, values: Values, index: int = 0, label: str | None = None) -> None:
    """Dashed where it crosses a stage that was not measured."""
    stages = np.flatnonzero(~np.isnan(numbers(values)))
    marker = _MARKERS[index // 10 % len(_MARKERS)]
    axes.plot(stages, numbers(values)[stages], "--", color=colour(index), linewidth=0.8)
    axes.plot(numbers(values), color=colour(index), marker=marker, ms=4, label=label, clip_on=False)


def legend(figure: Figure) -> None:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside right center", frameon=False, fontsize=8)


def score_grid(
    axes: Axes, scores: Sequence[Values], rows: Sequence[str], columns: Sequence[str]
) -> None:
    grid = numbers(scores)
    axes.imshow(grid, cmap="Blues", vmin=-10, vmax=100, aspect="auto")
    for (row, column), score in np.ndenumerate(grid):
        if not np.isnan(score):
            ink = "white" if score > 58 else "black"
            axes.text(column, row, f"{score:.1f}", ha="center", va="center", color=ink, size=8)
    name_columns(axes, columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def save(figures: dict[str, Figure | None], folder: Path) -> list[Path]:
    """With a palette, to keep the files small enough for a repository."""
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for name, figure in figures.items():
        path = folder / f"{name}.png"
        if figure is None:
            # Left from an earlier run, it would pass for this one's.
            path.unlink(missing_ok=True)
            continue
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()
        picture = Image.frombytes("RGBA", size, pixels).convert("RGB")
        picture.quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE).save(path)
        written.append(path)
    return written
