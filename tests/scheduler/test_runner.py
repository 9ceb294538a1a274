"""The scheduler, on a clock that the test moves and links that the test answers."""

from types import SimpleNamespace

import pytest
import yaml

from workbench.fleet.rpc import Call
from workbench.protocol.events import Alert, Job, Node, Rate, Run
from workbench.protocol.messages import Claim, Release, Reply, Reserve, Start, Stop
from workbench.scheduler.attempts import Attempts
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.runner import Runner
from workbench.scheduler.running_job import RunningJob
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.suite.loading import load_suite


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


class ScriptedLink:
    def __init__(self, name, clock):
        self.name, self.status, self.heard, self.ip = name, "up", clock(), "127.0.0.1"
        self.running, self.batches, self.returns, self.why_not_up = (), 0, 1, "it is silent"
        self.endpoint = SimpleNamespace(embedded=False)
        self.welcome = SimpleNamespace(
            simulated=False, details=(), node=Node(status="up"), shaping=None, interfaces=(), network_stack="one"
        )
        self.reply = Reply(port=1234)  # None leaves calls unanswered
        self.calls = []

    def call(self, run, command):
        self.calls.append(Call(run, command, self.reply))
        if isinstance(command, Start):
            self.running += (command.order.job,)
        return self.calls[-1]

    def sent(self, kind):
        return [call.command for call in self.calls if isinstance(call.command, kind)]

    def end(self, status="ok", message=None):
        job, self.running = self.running[0], self.running[1:]
        return Job(node=self.name, job=job, status=status, message=message)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def links(clock):
    return {name: ScriptedLink(name, clock) for name in "ab"}


@pytest.fixture
def plan(tmp_path):
    def plan(names="x", **keys):
        entries = {name: {"command": ["true"], "max_duration": 100, **keys} for name in names}
        (tmp_path / "suite.yaml").write_text(yaml.safe_dump(entries))
        return plan_run(load_suite(str(tmp_path / "suite.yaml")))

    return plan


def jobs_of(plan, devices=(0,)):
    nodes = [NodeResources(name, devices, on_cpu=True) for name in "ab"]
    return next(schedule(plan.run, plan.benchmarks[0], nodes, 0))


class TestRunner:
    @pytest.fixture
    def start(self, clock, links, plan):
        def start(*names, **keys):
            self.fleet = SimpleNamespace(
                links=list(links.values()), own=lambda run: None, left_running=False, opened_at=0
            )
            self.runner, self.events = Runner(self.fleet, plan(*names, **keys), clock), []
            self.step()
            self.step()

        self.clock, self.links = clock, links
        return start

    def step(self, *events, after_s=0):
        self.clock.now += after_s
        for link in self.links.values():
            if link.status == "up":
                link.heard = self.clock.now
        self.events += self.runner.step(events)

    def emitted(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def test_a_benchmark_starts_when_the_one_before_has_ended_everywhere(self, start, links):
        start("xy")
        self.step(links["a"].end())
        assert [command.order.bench for command in links["a"].sent(Start)] == ["x"]
        self.step(links["b"].end("failed"))
        assert [command.order.bench for command in links["a"].sent(Start)] == ["x", "y"]
        self.step(links["a"].end(), links["b"].end())
        assert self.runner.done
        assert [run.status for run in self.emitted(Run)] == ["running", "finished"]

    def test_an_unanswered_claim_refuses_the_run_after_8_seconds_and_releases_the_others(self, start, links):
        links["b"].reply = None
        start()
        self.step(after_s=7.9)
        assert self.runner.error is None
        self.step(after_s=0.2)
        assert "b refused the run" in str(self.runner.error)
        assert (self.events, links["a"].sent(Start), len(links["a"].sent(Release))) == ([], [], 1)

    def test_a_node_that_is_silent_for_a_minute_while_others_answer_is_lost(self, start, links):
        start()
        links["b"].status = "stale"
        self.step(links["a"].end(), after_s=59)
        assert self.emitted(Job) == []
        self.step(after_s=2)
        assert [(job.node, job.status) for job in self.emitted(Job)] == [("b", "failed")]

    def test_when_all_are_silent_no_job_fails_and_the_run_can_be_resumed(self, start, links):
        start()
        links["a"].status = links["b"].status = "stale"
        self.step(after_s=659)
        assert not self.runner.done
        self.step(after_s=2)
        assert (self.runner.done, self.fleet.left_running, self.emitted(Job)) == (True, True, [])
        assert [alert.code for alert in self.emitted(Alert)] == ["unreachable"]

    def test_a_restarted_agent_is_waited_for_and_claimed_again(self, start, links):
        start("xy")
        links["b"].status = "down"
        self.step(links["a"].end(), after_s=14)
        assert len(links["a"].sent(Start)) == 1
        links["b"].status, links["b"].returns = "up", 2
        self.step()
        assert [len(link.sent(Claim)) for link in links.values()] == [1, 2]
        assert [len(link.sent(Start)) for link in links.values()] == [2, 2]

    def test_an_interrupt_waits_15_seconds_for_jobs_to_stop(self, start, links):
        start("xy")
        self.runner.interrupt("Enough.")
        assert [stop.status for stop in links["a"].sent(Stop)] == ["cancelled"]
        self.step(after_s=14)
        assert not self.runner.done
        self.step(after_s=2)
        assert (self.emitted(Run)[-1].status, len(links["a"].sent(Start))) == ("interrupted", 1)


class TestRunningJob:
    @pytest.fixture(autouse=True)
    def _a_job_on_two_nodes(self, clock, links, plan):
        [self.scheduled], self.events = jobs_of(plan(num_machines=2)), []
        self.job = RunningJob("run", self.scheduled, links, self.events.append, clock)

    def check(self):
        self.job.check(lambda link: link.status == "down")

    def launch(self):
        self.job.start({})
        self.check()

    def test_its_ranks_meet_at_a_port_that_the_first_node_reserved(self, links):
        self.launch()
        assert [len(link.sent(Reserve)) for link in links.values()] == [1, 0]
        assert [link.sent(Start)[0].order.rendezvous.port for link in links.values()] == [1234, 1234]

    def test_a_failure_on_one_node_stops_it_on_the_other(self, links):
        self.launch()
        self.job.on_event(links["b"].end("oom", "Out of memory.\nTraceback"))
        assert [(stop.status, stop.message) for stop in links["a"].sent(Stop)] == [("oom", "Out of memory.")]
        assert not self.job.done
        self.job.on_event(links["a"].end("oom"))
        assert self.job.done

    def test_a_command_is_stopped_everywhere_at_its_last_observation(self, links):
        self.launch()
        self.job.on_event(Rate(rate=1, progress=0.5))
        assert links["b"].sent(Stop) == []
        self.job.on_event(Rate(rate=1, progress=1))
        assert [stop.status for stop in links["b"].sent(Stop)] == ["ok"]

    def test_a_node_has_25_seconds_to_confirm_the_start(self, links, clock):
        links["b"].reply, links["b"].status = None, "stale"
        self.launch()
        clock.now += 24
        self.check()
        assert self.events == []
        clock.now += 2
        self.check()
        assert [event.message for event in self.events] == [
            "Rank 1 on b: the node stopped answering, and never arrived."
        ]

    def test_its_end_is_overdue_a_minute_after_its_max_duration(self, clock):
        self.launch()
        clock.now += 159
        self.check()
        assert not self.job.done
        clock.now += 2
        self.check()
        assert self.job.done
        assert "did not report the job's end" in self.events[0].message

    def test_an_agent_that_no_longer_lists_it_has_lost_it(self, links):
        self.launch()
        links["b"].running, links["b"].batches = (), 1  # This batch may have left before the start arrived.
        self.check()
        assert self.events == []
        links["b"].batches = 2
        self.check()
        assert [(event.node, event.status) for event in self.events] == [("b", "failed")]

    def test_a_job_that_only_some_agents_still_have_is_cancelled_on_resuming(self, links):
        links["a"].running = (self.scheduled.job,)
        self.job.adopt({"a", "b"})
        assert [(event.node, event.status) for event in self.events] == [("b", "cancelled")]
        assert [stop.status for stop in links["a"].sent(Stop)] == ["cancelled"]


class TestAttempts:
    @pytest.mark.parametrize(
        ("status", "lost", "repeated"),
        [
            ("ok", False, False),
            ("failed", False, False),
            ("cancelled", False, True),
            ("running", False, True),
            ("failed", True, True),
            ("ok", True, False),
        ],
    )
    def test_all_of_a_nodes_devices_repeat_when_one_has_no_result(self, plan, status, lost, repeated):
        jobs = jobs_of(plan(), devices=(0, 1))
        earlier = {each.job: {each.nodes[0]: "ok"} for each in jobs} | {jobs[0].job: {"a": status}}
        remaining = Attempts(earlier, [jobs[0].job] if lost else []).remaining(jobs)
        expected = [(each.job, 2) for each in jobs[:2]] if repeated else []
        assert [(each.retry_of, each.specs[0].attempt) for each in remaining] == expected

    def test_attempts_are_numbered_on_and_only_the_last_counts(self, plan):
        first, never_started = jobs_of(plan())
        attempts = Attempts({first.job: {"a": "cancelled"}, f"{first.job}#2": {"a": "running"}})
        assert [each.job for each in attempts.remaining([first, never_started])] == [
            f"{first.job}#3",
            never_started.job,
        ]
        attempts.on_event(Job(node="a", job=f"{first.job}#2", status="ok"))
        assert attempts.remaining([first]) == []
