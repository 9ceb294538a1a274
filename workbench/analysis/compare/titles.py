"""Benchmarks and their metrics in words, where the workload has words for them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.results import Result


class Title(Result, kw_only=True, frozen=True):
    work: str  # such as "Generation, batch 1"
    detail: str  # such as the model; it tells apart benchmarks of the same `work`
    unit: str | None
    metrics: Mapping[str, str]  # words for each metric's name


def titles(runs: Sequence[ComparedRun]) -> dict[str, Title]:
    """By benchmark. Its name is added where two would read the same."""
    found = {}
    for name in dict.fromkeys(name for run in runs for name in run.work.options):
        having = [run for run in runs if name in run.work.options and name in run.report.benchmarks]
        worded = [words for run in having if (words := _in_words(run, name))]
        works = {work for work, _ in worded}
        if len(works) == 1 and len(worded) == len(having):
            first = having[0]
            found[name] = Title(
                work=works.pop() + _extent(first, name),
                detail=" or ".join(dict.fromkeys(detail for _, detail in worded)),
                unit=first.report.benchmarks[name].unit,
                metrics={spec.name: spec.words for spec in first.work.options[name].metrics if spec.words},
            )
    counts = Counter((title.work, title.detail) for title in found.values())
    return {
        name: title
        if counts[title.work, title.detail] == 1
        else Title(work=title.work, detail=f"{title.detail}, {name}", unit=title.unit, metrics=title.metrics)
        for name, title in found.items()
    }


def _in_words(run: ComparedRun, bench: str) -> tuple[str, str] | None:
    """A unit such as "tokens/s (eager)" says what ran in place of what was asked."""
    words = run.work.options[bench].in_words()
    ran_as = (run.report.benchmarks[bench].unit or "").partition(" (")[2].removesuffix(")")
    return (words[0], f"{words[1]} run as {ran_as}") if words and ran_as else words


def _extent(run: ComparedRun, bench: str) -> str:
    jobs = run.analyses[bench].jobs
    if any(len(job.nodes) > 1 for job in jobs):
        return ", across nodes"
    return ", across a node's devices" if any((job.ngpu or 1) > 1 for job in jobs) else ""
