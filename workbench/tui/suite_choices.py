"""What each bundled suite is for, and about how long it takes."""

from collections.abc import Sequence
from pathlib import Path

from workbench.protocol.times import spoken_duration
from workbench.scheduler.duration import expected_seconds
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources
from workbench.suite.loading import bundled_suites, load_suite
from workbench.tui.dialogs.choice_list import Choice

# Planning every job of a large fleet would take longer than anyone looks at the list.
_PLANNED_NODES = 16
OTHER = "Other"
_TASKS = {
    **dict.fromkeys(("accept-quick", "accept"), "Check a rented machine, or sign off a delivery"),
    **dict.fromkeys(("quick", "llm", "ao476", "ticks"), "Measure speed"),
    **dict.fromkeys(("collectives", "mimic"), "Measure the network"),
}


def suites_by_task() -> list[Path]:
    suites = bundled_suites()
    return [suites[name] for name in dict.fromkeys([*_TASKS, *suites]) if name in suites]


def suite_choice(path: Path) -> Choice:
    """A bundled suite's first sentence says what it is for."""
    with path.open(encoding="utf-8") as file:
        sentence = file.readline().removeprefix("#").strip().partition(". ")[0]
    return Choice(path.stem, about=f"{sentence.removesuffix('.')}.", group=_TASKS.get(path.stem, OTHER))


def timed_suite_choice(path: Path, nodes: Sequence[NodeResources]) -> Choice:
    if not nodes:
        return suite_choice(path)
    plan = plan_run(load_suite(str(path)))
    seconds = expected_seconds(plan, nodes[:_PLANNED_NODES])
    grows = len(nodes) > _PLANNED_NODES and seconds > expected_seconds(plan, nodes[: _PLANNED_NODES // 2])
    length = f"{'over' if grows else 'about'} {spoken_duration(seconds)}" if seconds else "nothing to run here"
    return suite_choice(path)._replace(aside=length)
