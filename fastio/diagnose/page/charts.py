"""Small SVG charts. All text is escaped here."""

import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastio._escaping import printable
from fastio.diagnose.runs import Floats

_WIDTH, _HEIGHT = 520, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 510, 10, 174
_COLOURS = ("#3b7dd8", "#e8833a", "#9aa3ad", "#2fa37c", "#a566c9", "#d6b228", "#d1495b", "#4db6cf")
_MAX_TICKS = 5
_MAX_BAR_LABELS = 12


class Axis(NamedTuple):
    title: str
    unit: float = 1.0
    """Values are divided by it for the labels."""


def escape(text: object) -> str:
    """Also for controls, marks that reorder a line, and file names that are not UTF-8."""
    return html.escape(printable(str(text)))


def stacked_areas(title: str, edges: Floats, series: Mapping[str, Floats], y: Axis) -> str:
    """Value `i` of each series holds from step `edges[i]` to `edges[i + 1]`."""
    tops = np.cumsum(list(series.values()), axis=0)
    plot = _Plot(float(edges[-1]), float(tops.max()), Axis("step"), y)
    xs = np.repeat(edges, 2)[1:-1]
    for top, colour in reversed(list(zip(tops, _colours(series), strict=True))):
        points = plot.points([edges[0], *xs, edges[-1]], [0, *np.repeat(top, 2), 0])
        plot.marks.append(f'<polygon points="{points}" fill="{colour}"/>')
    return plot.figure(title, series)


def stacked_bars(
    title: str, labels: Sequence[str], series: Mapping[str, Floats], x: str, y: Axis
) -> str:
    tops = np.cumsum(list(series.values()), axis=0)
    plot = _Plot(len(labels), float(tops.max()), Axis(x), y, has_x_ticks=False)
    width = min(0.7 * (_RIGHT - _LEFT) / len(labels), 60)
    for (name, values), top, colour in zip(series.items(), tops, _colours(series), strict=True):
        for place, label in enumerate(labels):
            plot.marks.append(
                f'<rect x="{plot.x(place + 0.5) - width / 2:.1f}" y="{plot.y(top[place]):.1f}" '
                f'width="{width:.1f}" height="{_BOTTOM - plot.y(values[place]):.1f}" '
                f'fill="{colour}"><title>{escape(f"{x} {label}, {name}")}: '
                f"{values[place] / y.unit:.3g}</title></rect>"
            )
    for place in range(0, len(labels), math.ceil(len(labels) / _MAX_BAR_LABELS)):
        plot.label(plot.x(place + 0.5), _BOTTOM + 15, labels[place])
    return plot.figure(title, series)


def lines(title: str, steps: int, series: Mapping[str, tuple[Floats, Floats]], y: Axis) -> str:
    plot = _Plot(steps, max(float(ys.max()) for _, ys in series.values()), Axis("step"), y)
    for (xs, ys), colour in zip(series.values(), _colours(series), strict=True):
        points = plot.points([xs[0], *xs], [ys[0], *ys])  # Doubled, so that one point shows.
        plot.marks.append(f'<polyline points="{points}" stroke="{colour}"/>')
    return plot.figure(title, series)


def scatter(title: str, xs: Floats, ys: Floats, hints: Sequence[str], x: Axis, y: Axis) -> str:
    plot = _Plot(1.05 * float(xs.max()), 1.05 * float(ys.max()), x, y)
    plot.marks += [
        f'<circle cx="{plot.x(across):.1f}" cy="{plot.y(up):.1f}" r="3" fill="{_COLOURS[0]}">'
        f"<title>{escape(hint)}</title></circle>"
        for across, up, hint in zip(xs, ys, hints, strict=True)
    ]
    return plot.figure(title, [])


class _Plot:
    def __init__(
        self, x_max: float, y_max: float, x: Axis, y: Axis, *, has_x_ticks: bool = True
    ) -> None:
        self.marks: list[str] = []
        y_ticks = _ticks(y_max / y.unit)
        self.x = _scale(x_max or 1, _LEFT, _RIGHT)
        self.y = _scale(y_ticks[-1] * y.unit, _BOTTOM, _TOP)
        for tick in y_ticks:
            level = self.y(tick * y.unit)
            self.marks.append(f'<path d="M{_LEFT} {level:.1f}H{_RIGHT}"/>')
            self.label(_LEFT - 6, level + 4, _number(tick), 'text-anchor="end"')
        for tick in _ticks(x_max / x.unit) if has_x_ticks else []:
            if tick * x.unit <= x_max:
                self.label(self.x(tick * x.unit), _BOTTOM + 15, _number(tick))
        self.label((_LEFT + _RIGHT) / 2, _HEIGHT - 4, x.title)
        self.label(-(_TOP + _BOTTOM) / 2, 12, y.title, 'transform="rotate(-90)"')

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in zip(xs, ys, strict=True))

    def label(self, x: float, y: float, text: str, attributes: str = "") -> None:
        self.marks.append(f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>')

    def figure(self, title: str, names: Iterable[str]) -> str:
        legend = "".join(
            f'<span><i style="background:{colour}"></i>{escape(name)}</span>'
            for name, colour in zip(names, _colours(names), strict=True)
        )
        return (
            f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" text-anchor="middle" role="img" '
            f'aria-label="{escape(title)}">{"".join(self.marks)}</svg></figure>'
        )


def _colours(names: Iterable[str]) -> list[str]:
    return [_COLOURS[number % len(_COLOURS)] for number, _ in enumerate(names)]


def _scale(maximum: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: start + (end - start) * value / maximum


def _ticks(maximum: float) -> list[float]:
    """Round numbers from 0 to at least `maximum`."""
    maximum = maximum if maximum > 1e-12 else 1.0
    power = 10.0 ** math.floor(math.log10(maximum / _MAX_TICKS))
    step = next(power * each for each in (1, 2, 5, 10, 20) if power * each * _MAX_TICKS >= maximum)
    return [number * step for number in range(math.ceil(maximum / step) + 1)]


def _number(value: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"
