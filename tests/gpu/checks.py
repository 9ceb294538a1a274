"""What the parts of the GPU check share."""

OUT_VARIABLE = "GPU_CHECK_OUT"
PART_LIMIT_S = 510  # with the time to stop and keep its recordings, under nine minutes
SHORT = {"voir": {"options": {"skip": 2, "stop": 4}}}


def usable(run):
    gpus = [device["gpu"] for device in run.until("device") if device["usable"]]
    assert gpus, "the agent found no usable GPU"
    return gpus


def gpu_count(bench):
    return len(usable(bench.run("--json", "--no-record", "--duration", 1)))


def run_suite(bench, suite, *arguments):
    """Runs to its end on the GPUs, and logs each benchmark's result."""
    run = bench.start("run", suite, *arguments, "--json").finish(timeout=PART_LIMIT_S)
    usable(run)
    for name, result in run.report["benchmarks"].items():
        print(name, {key: result[key] for key in ("status", "perf", "unit", "peak_memory_mib", "message")})
    return run


def run_entries(bench, *arguments, **entries):
    return run_suite(bench, bench.suite(**entries), *arguments)


def not_ok(run):
    return {name: each["message"] for name, each in run.report["benchmarks"].items() if each["status"] != "ok"}
