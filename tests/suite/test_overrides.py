import pytest

from workbench.suite.planning import plan

SUITE = """
_vision: {definition: torchvision, argv: {--model: resnet50}, on_cpu: {argv: {--batch-size: 2, --images: 64}}}
net: {inherits: _vision, weight: 1, argv: {--batch-size: 32}}
net-1.5: {inherits: net}
own: {inherits: net, argv: {--batch-size: 16}}
grid: {matrix: {n: [1]}, job: {name: 'job{n}', command: [train]}}
"""


@pytest.fixture
def entries(load):
    return lambda *overrides, text=SUITE: {entry.name: entry for entry in load(text, overrides=overrides).entries}


def test_an_override_reaches_heirs_and_wins_over_on_cpu_only_where_it_reaches(entries):
    loaded = entries("net.argv.--batch-size=8")
    options = {name: plan(name, loaded[name].config, on_cpu=True, smoke=False).work.options for name in loaded}
    assert [options[name]["batch_size"] for name in ("net", "net-1.5", "own")] == [8, 8, 2]
    assert options["net"]["images"] == 64
    assert loaded["net-1.5"].changes == ("--set changed net-1.5.argv.--batch-size from 32 to 8.",)
    assert loaded["own"].changes == ()


@pytest.mark.parametrize(
    "key",
    [
        *("max_duration=5", "voir.options.stop=5", "voir.options.gpu_poll=1", "tags=[x]"),
        *("weight=1.0", "argv.--batch-size='32'", "argv.--seed=1234", "voir.options.skip=5"),
    ],
)
def test_an_override_that_leaves_the_work_alone_is_no_change(entries, key):
    assert entries(f"net.{key}")["net"].changes == ()


@pytest.mark.parametrize(
    "override",
    [
        *("net.weight=2", "net.weight=!delete", "net.voir.options.skip=0", "net.argv.--batch-size=", "*.env.A=1"),
        "net.enabled=false",
        *("_vision.argv.--model=vgg16", "net.on_cpu.argv.--images=32", "net.argv={--fixed-batch: true}"),
    ],
)
def test_an_override_of_the_work_or_the_weight_is_a_change(entries, override):
    assert len(entries(override)["net"].changes) == 1


def test_names_and_flags_may_hold_dots_and_variables_stay_as_typed(entries):
    loaded = entries("net-1.5.weight=3", "job1.argv.--opt.lr=a=b", "job1.env.MASK=010")
    assert (loaded["net"].weight, loaded["net-1.5"].weight) == (1, 3)
    assert loaded["job1"].config["argv_rendered"] == ["--opt.lr", "a=b"]
    assert loaded["job1"].config["env"] == {"MASK": "010"}


def test_an_entry_that_only_an_override_makes_is_a_change(entries):
    loaded = entries("grid.matrix.n=[1, 2]")
    assert (len(loaded["job1"].changes), len(loaded["job2"].changes)) == (0, 1)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("nett.weight=1", 'nearest is "net"'),
        ("net.argv.--batchsize=1", 'nearest is "--batch-size"'),
        ("net.argv.--batch-size=0", "1 or more"),
        ("net.argv.--precision=fp8", "one of fp32"),
        ("net.batch-size=1", 'nearest is "argv.--batch-size"'),
        ("net.voir.options.stop=soon", "1 or more"),
        ("net.definition=torchvison", 'nearest is "torchvision"'),
        ("net.weight=[", "not valid YAML"),
        ("net.env.A=\udcff", "cannot be printed"),
        *((text, "NAME.KEY=VALUE") for text in ("net", "net=1", "net.weight", "net..weight=1")),
    ],
)
def test_a_bad_override_is_refused(refusal, override, cause):
    assert cause in refusal(SUITE, overrides=[override])


def test_only_the_faults_that_an_override_brings_are_refused(entries, refusal):
    text = "a: {definition: ticks, argv: {--odd: 1}}"
    assert entries("a.argv.--repeat=1", text=text)["a"].changes
    assert '"--odder"' in refusal(text, overrides=["a.argv.--odder=1"])


def test_an_override_that_star_defeats_is_warned_of(load):
    (warning,) = load("a: {command: [x]}\n'*': {weight: 1}", overrides=["a.weight=2"]).warnings
    assert "has no effect" in warning
