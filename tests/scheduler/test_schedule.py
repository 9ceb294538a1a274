from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.suite.loading import load_suite


def test_a_collective_is_skipped_on_one_gpu_and_takes_two_processes_on_one_cpu_slot():
    plan = plan_run(load_suite("quick"))
    [entry] = (each for each in plan.benchmarks if each.bench == "allreduce")
    [[one_gpu]], [[no_gpu]] = (
        schedule(plan.run, entry, [NodeResources("a", (0,), on_cpu)], 0) for on_cpu in (False, True)
    )
    assert (one_gpu.specs, one_gpu.refusal[0]) == ((), "skipped")
    assert no_gpu.specs[0].processes == 2
    assert any(note.changes_work for note in no_gpu.notes)
