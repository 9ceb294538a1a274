"""The screens over made-up or recorded events, without a terminal."""

import asyncio
import re

from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.tui.replay_app import ReplayApp


def as_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def as_svg(app):
    """Without Rich's web fonts, and with ids that do not change when a cell does."""
    svg = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(simplify=True), flags=re.DOTALL)
    return re.sub(r"[ \n]*\n[ \n]*", "\n", re.sub(r"terminal-\d+", "t", svg)).replace("</text>", "</text>\n")


def screens(blocks, *steps, size=(80, 24), baseline=None, capture=as_text, at_end=True):
    """Paused at the end, press each step's keys, and give the screen after each."""
    timeline = Timeline(blocks)
    timeline.read_all()
    playback = Playback(timeline, live=False)
    playback.playing = False
    if at_end:
        playback.go_to_end()

    async def drive():
        app, seen = ReplayApp(playback, "x.parquet", baseline), []
        async with app.run_test(size=size) as pilot:
            app.request_snapshot(wait_s=60)
            app.after_first_frame()
            await pilot.pause()
            await pilot.pause()
            for keys in steps:
                await pilot.press(*keys.split())
                await pilot.pause()
                app.request_snapshot(wait_s=60)
                app.paint()
                await pilot.pause()
                seen.append(capture(app))
        return seen

    return asyncio.run(drive())
