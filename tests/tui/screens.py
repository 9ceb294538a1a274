"""The screens over made-up or recorded events, without a terminal."""

import asyncio
import re

from tests.harness import ROOT
from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.tui.replay_app import ReplayApp


def as_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


class PicturedApp(ReplayApp):
    CSS_PATH = ROOT / "workbench" / "tui" / ReplayApp.CSS_PATH

    def export_screenshot(self, **_):
        """Without Rich's web fonts, and with a line for each piece of text, so that a small change is a small diff."""
        svg = re.sub(r"@font-face \{.*?\}", "", super().export_screenshot(simplify=True), flags=re.DOTALL)
        return re.sub(r"[ \n]*\n[ \n]*", "\n", re.sub(r"terminal-\d+", "t", svg)).replace("</text>", "</text>\n")


def replay_of(blocks, *, baseline=None, at_end=True, job=None):
    """It is paused."""
    timeline = Timeline(blocks)
    timeline.read_all()
    playback = Playback(timeline, live=False)
    playback.playing = False
    if at_end:
        playback.go_to_end()
    return PicturedApp(playback, "x.parquet", baseline, job)


async def started(pilot):
    pilot.app.request_snapshot(wait_s=60)
    pilot.app.after_first_frame()
    await pilot.pause()
    await pilot.pause()


async def pressed(pilot, keys):
    """Twice over, since what a view shows decides which readings it asks for."""
    await pilot.press(*keys.split())
    for _ in range(2):
        await pilot.pause()
        pilot.app.request_snapshot(wait_s=60)
        pilot.app.paint()
    await pilot.pause()


def screens(blocks, *steps, size=(80, 24), capture=as_text, **options):
    """Press each step's keys, and give the screen after each."""

    async def drive():
        app, seen = replay_of(blocks, **options), []
        async with app.run_test(size=size) as pilot:
            await started(pilot)
            for keys in steps:
                await pressed(pilot, keys)
                seen.append(capture(app))
        return seen

    return asyncio.run(drive())
