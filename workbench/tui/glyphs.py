"""Sparklines, meters, badges and other small pieces of styled text."""

from collections.abc import Callable, Sequence
from itertools import groupby

from rich.text import Text

from workbench.protocol.text import one_line
from workbench.tui.palette import Palette

LEVELS = "▁▂▃▄▅▆▇█"
VERDICT_MARKS = {"pass": "✓", "warn": "!", "fail": "✗"}
# The braille dots of each half of a character, from the bottom up.
_LEFT_DOTS = (0x40, 0x04, 0x02, 0x01)
_RIGHT_DOTS = (0x80, 0x20, 0x10, 0x08)


def safe_text(text: str, style: str = "") -> Text:
    """Text from outside: never markup, never an escape code."""
    return Text(one_line(text), style)


def level(share: float) -> str:
    return LEVELS[min(len(LEVELS) - 1, max(0, int(share * len(LEVELS))))]


def sparkline(
    values: Sequence[float | None], width: int, low: float, high: float, colour: str | Callable[[float], str]
) -> Text:
    """A thin line, with two values a character and the newest on the right. An unknown value leaves a hole."""
    shown = list(values[-2 * width :] if width > 0 else ())
    shown[:0] = [None] * (2 * width - len(shown))
    scale = 3 / ((high - low) or 1)
    rows = [None if value is None else max(0, min(3, round((value - low) * scale))) for value in shown]
    dots = (
        (0 if left is None else _LEFT_DOTS[left]) | (0 if right is None else _RIGHT_DOTS[right])
        for left, right in zip(rows[::2], rows[1::2], strict=True)
    )
    drawn = "".join(chr(0x2800 + each) if each else " " for each in dots)
    if isinstance(colour, str):
        return Text(drawn, colour)
    line = Text()
    for style, alike in groupby(colour(max(a or 0, b or 0)) for a, b in zip(shown[::2], shown[1::2], strict=True)):
        line.append(drawn[len(line) : len(line) + len(list(alike))], style)
    return line


def meter(share: float | None, width: int, colour: str, palette: Palette) -> Text:
    filled = round(min(1.0, max(0.0, share or 0.0)) * width)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), palette.faint))


def badge(label: str, colour: str, palette: Palette) -> Text:
    return Text(f" {label} ", f"bold {palette.background} on {colour}")


def left_right(left: Text, right: Text, width: int) -> Text:
    """One line with `right` against the edge. `left` is cut if both do not fit."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis")
    return Text.assemble(left, " " * max(1, width - left.cell_len - right.cell_len), right)
