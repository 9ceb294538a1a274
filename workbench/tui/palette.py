"""Colours named for their meaning, taken from the current theme."""

from dataclasses import dataclass
from functools import lru_cache

from textual.color import Color
from textual.theme import Theme

_WARM_C, _HOT_C = 78, 85

DARK = Theme(
    name="workbench-dark",
    primary="#6cb6ff",
    secondary="#b89cff",
    accent="#4fd6be",
    success="#7ad97f",
    warning="#f2c55c",
    error="#ff7b72",
    foreground="#d9e0ea",
    background="#11151c",
    surface="#171c25",
    panel="#202734",
)
LIGHT = Theme(
    name="workbench-light",
    primary="#0b62c4",
    secondary="#7443d6",
    accent="#087f72",
    success="#1a7f37",
    warning="#9a6700",
    error="#cf222e",
    foreground="#1f2630",
    background="#fbfcfe",
    surface="#f1f4f8",
    panel="#e2e8f0",
    dark=False,
)


@dataclass(frozen=True)
class Palette:
    text: str
    muted: str
    faint: str
    background: str
    selection: str
    primary: str
    secondary: str
    accent: str
    good: str
    warn: str
    bad: str

    @property
    def series(self) -> tuple[str, ...]:
        return self.primary, self.accent, self.secondary, self.warn, self.good

    def status(self, status: str) -> str:
        return {
            "ok": self.good,
            "up": self.good,
            "pass": self.good,
            "warn": self.warn,
            "running": self.primary,
            "pending": self.muted,
            "info": self.muted,
            "skipped": self.warn,
            "cancelled": self.warn,
            "stale": self.warn,
            "warning": self.warn,
        }.get(status, self.bad)

    def temperature(self, temp_c: float) -> str:
        return self.bad if temp_c >= _HOT_C else self.warn if temp_c >= _WARM_C else self.good

    def tint(self, colour: str, strength: float) -> str:
        return _blend(self.background, colour, int(strength * 100) / 100)


def palette_of(theme: Theme) -> Palette:
    fallback = DARK if theme.dark else LIGHT

    def colour(name: str) -> str:
        chosen = Color.parse(getattr(theme, name) or getattr(fallback, name))
        # Charts need real RGB, which the terminal's own sixteen colours do not have.
        return (chosen if chosen.ansi is None else Color.parse(getattr(fallback, name))).hex6

    text, background = colour("foreground"), colour("background")
    return Palette(
        text=text,
        muted=_blend(background, text, 0.62),
        faint=_blend(background, text, 0.22),
        background=background,
        selection=_blend(background, colour("primary"), 0.2),
        primary=colour("primary"),
        secondary=colour("secondary"),
        accent=colour("accent"),
        good=colour("success"),
        warn=colour("warning"),
        bad=colour("error"),
    )


@lru_cache(maxsize=1024)
def _blend(base: str, colour: str, strength: float) -> str:
    return Color.parse(base).blend(Color.parse(colour), strength).hex6
