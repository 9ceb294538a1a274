"""What is running, and how far along it is."""

from rich.text import Text

from workbench.analysis.activity import RunningBenchmark
from workbench.reports import phrases, units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import left_right, meter, safe_text
from workbench.tui.widgets.canvas import Panel


class ProgressPanel(Panel):
    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        report, palette, activity = frame.report, frame.palette, frame.snapshot.activity
        names = list(report.benchmarks)
        steps = Text(" ").join(
            Text(phrases.MARKS[r.status], palette.status(r.status)) for r in report.benchmarks.values()
        )
        if activity and activity.bench in names:
            self.caption(f"Running {names.index(activity.bench) + 1} of {len(names)}", steps)
            lines = _running(frame, activity, width)
            waiting = [
                name
                for name, result in report.benchmarks.items()
                if result.status == "pending" and name != activity.bench
            ]
            third = safe_text(f"next: {', '.join(waiting)}" if waiting else "the last benchmark", palette.muted)
        else:
            self.caption("Run", steps)
            lines, third = _resting(frame), Text()
        third.truncate(width, overflow="ellipsis")
        return lines if height < 4 else [lines[0], Text(), lines[1], third]


def _running(frame: Frame, activity: RunningBenchmark, width: int) -> list[Text]:
    palette, now = frame.palette, frame.snapshot.time
    if activity.rate is None:
        reading = safe_text(activity.phase or "starting", palette.muted)
    else:
        loss = "" if activity.loss is None else f"  loss {units.number(activity.loss)}"
        reading = Text.assemble(
            (units.number(activity.rate), f"bold {palette.accent}"), safe_text(f" {activity.unit}{loss}", palette.muted)
        )
    reading.truncate(width * 2 // 3, overflow="ellipsis")
    timing = f"{units.clock(now - activity.started)} in"
    if activity.ends is not None and activity.ends > now - 1:
        timing = f"{units.clock(activity.ends - now + 1)} left"
    tail = Text.assemble((f" {activity.progress:4.0%}", "bold"), (f"{timing:>12}", palette.muted))
    return [
        left_right(safe_text(activity.bench, "bold"), reading, width),
        meter(activity.progress, max(4, width - tail.cell_len), palette.primary, palette) + tail,
    ]


def _resting(frame: Frame) -> list[Text]:
    report, palette = frame.report, frame.palette
    hint = Text("Press r to run a suite." if frame.can_run else "", palette.muted)
    if report.status == "watched":
        return [Text("No suite is running.", "bold"), hint]
    if report.status == "running":
        return [safe_text(f"{report.suite} is starting its next benchmark.", palette.muted), Text()]
    ended_well = report.status == "finished" and not report.failed
    verdict = f"{report.suite} {'was ' * (report.status == 'interrupted')}{report.status}"
    return [
        safe_text(
            f"{'✓' if ended_well else '✗'} {verdict}{', with failures' * report.failed}.",
            f"bold {palette.good if ended_well else palette.warn}",
        ),
        Text.assemble(("Press 3 for the results. ", palette.muted), hint),
    ]
