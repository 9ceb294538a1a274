import asyncio

from tests.harness import ROOT
from tests.tui.screens import as_text
from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.tui.replay_app import ReplayApp


def test_a_snapshot_may_arrive_while_widgets_are_being_mounted_or_removed():
    timeline = Timeline.of(ROOT / "recordings" / "sample-quick-cpu.parquet")
    timeline.read_all()
    playback = Playback(timeline, live=False)
    playback.playing = False
    playback.go_to_end()
    app = ReplayApp(playback, "x.parquet", None)
    app.request_snapshot(wait_s=60)
    painted_while = set()

    async def paint_at_every_turn_of_the_loop():
        while True:
            await asyncio.sleep(0)
            overview = app._views.get("Overview")
            if overview is not None and not (overview.is_mounted and app.is_running):
                painted_while.add("removing" if overview.is_mounted else "mounting")
                with app._context():
                    app.paint()

    async def drive():
        painter = asyncio.create_task(paint_at_every_turn_of_the_loop())
        async with app.run_test() as pilot:
            await pilot.pause()
            screen = as_text(app)
        if painter.done():
            painter.result()
        painter.cancel()
        return screen

    assert "Score" in asyncio.run(drive())
    assert painted_while == {"mounting", "removing"}
