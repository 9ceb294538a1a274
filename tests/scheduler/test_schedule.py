from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.suite.loading import load_suite


def test_a_collective_on_one_gpu_runs_on_cpus_and_says_what_that_changes():
    plan = plan_run(load_suite("quick"))
    [entry] = (each for each in plan.benchmarks if each.bench == "allreduce")
    [[one_gpu]], [[no_gpu]] = (
        schedule(plan.run, entry, [NodeResources("a", (0,), on_cpu)], 0) for on_cpu in (False, True)
    )
    assert one_gpu.specs[0].on_cpu
    assert [note.message for note in one_gpu.notes] == [note.message for note in no_gpu.notes]
    assert [any(note.changes_work for note in each.notes) for each in (one_gpu, no_gpu)] == [False, True]
