"""What is running and how far along it is."""

from rich.text import Text

from workbench.analysis.results import BenchmarkResult
from workbench.analysis.views.activity import RunningBenchmark
from workbench.reports import phrases, units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import left_right, meter, safe_text
from workbench.tui.widgets.canvas import Panel


class ProgressPanel(Panel):
    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        report, palette, activity = frame.report, frame.palette, frame.snapshot.activity
        names = list(report.benchmarks)
        steps = Text(" ").join(_step(frame, result) for result in report.benchmarks.values())
        if frame.loading is not None:
            self.caption("Loading")
            bar = meter(frame.loading, width, palette.primary, palette)
            lines, third = [Text(frame.loading_message, palette.muted), bar], Text()
        elif activity and activity.bench in names:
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
            lines, third = _between_benchmarks(frame), Text()
        lines = lines if height < 4 else [lines[0], Text(), lines[1], third]
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return lines


def _step(frame: Frame, result: BenchmarkResult) -> Text:
    """A benchmark that ran to its end is green only while every node passes."""
    is_plain = result.status == "ok" and frame.report.verdict != "pass"
    return Text(phrases.MARKS[result.status], frame.palette.muted if is_plain else frame.palette.status(result.status))


def _running(frame: Frame, activity: RunningBenchmark, width: int) -> list[Text]:
    palette, now = frame.palette, frame.snapshot.time
    if activity.rate is None and (metric := activity.metric):
        reading = Text.assemble(
            safe_text(" ".join(filter(None, (metric.metric, metric.dtype))) + " ", palette.muted),
            (units.number(metric.value), f"bold {palette.accent}"),
            safe_text(f" {metric.unit}" if metric.unit else "", palette.muted),
        )
    elif activity.rate is None:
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


def _between_benchmarks(frame: Frame) -> list[Text]:
    report, palette = frame.report, frame.palette
    if report.status == "running":
        return [safe_text(f"{report.suite} is starting its next benchmark.", palette.muted), Text()]
    outcome = f"{report.suite} was interrupted" if report.status == "interrupted" else f"{report.suite} finished"
    if report.failed:
        outcome += ", with failures"
    style = f"bold {palette.warn}" if report.failed or report.status == "interrupted" else "bold"
    hint = "Press 3 for the results." + (" Press r to run a suite." if frame.can_run else "")
    return [safe_text(f"{outcome}.", style), Text(hint, palette.muted)]
