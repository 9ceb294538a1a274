"""The monitor's verdicts on a clock of the test's own, and its webhook against a real server."""

import socket

import pytest
from msgspec.structs import replace

from tests.analysis.test_health_rules import BUSY, HOT, SOUND, node
from tests.harness import wait_for
from tests.stories import START
from tests.webhook import Receiver
from workbench.analysis.checks.site.expectation import Expectation, Waiver
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Diagnostics, Gpu, Host, Node, Port
from workbench.protocol.steady_clock import steady_time
from workbench.protocol.xids import xid_alert
from workbench.session.monitor.verdicts import FleetVerdicts
from workbench.session.monitor.webhook import Patience, Webhook

QUICK = Patience(post_s=0.3, first_wait_s=0.02, longest_wait_s=0.05, in_all_s=60, at_exit_s=1)


class Watched:
    """Nodes of one GPU and one port, judged every minute."""

    def __init__(self, names=("a",), **expected):
        self.now, self.names, self.flaps = START, names, 0
        self.verdicts = FleetVerdicts(Expectation(**expected) if expected else None, 60, START)
        self.verdicts.add(event for name in names for event in node(name))

    def add(self, event, name="a"):
        self.verdicts.add([replace(event, time=self.now, node=name)])

    def minutes(self, count=1, **readings):
        """The changes, as (minute, was, verdict)."""
        changes = []
        for _ in range(count):
            for _ in range(12):
                self.now += 5
                for name in self.names:
                    self.add(Host(), name)
                    self.add(Gpu(gpu=0, **BUSY | {"throttle_reasons": ()} | readings), name)
                    self.add(Diagnostics(gpu=0, **SOUND), name)
                    self.add(Port(port="mlx5_0:1", status="up", link_gbit=400.0, link_downed=self.flaps), name)
            changes += self.verdicts.judge(self.now).changes
        return [(round((each.time - START) / 60), each.was, each.verdict) for each in changes]


def test_a_fault_that_ends_clears_and_is_found_when_it_comes_back():
    watched = Watched()
    assert watched.minutes(2) == []
    assert watched.minutes(20, **HOT) == [(3, "pass", "fail")]
    assert watched.minutes(200) == [(27, "fail", "pass")]
    assert watched.minutes(1, **HOT) == [(223, "pass", "fail")]
    assert watched.minutes(10) == [(228, "fail", "pass")]


@pytest.mark.parametrize(("quiet_minutes", "changes"), [(1, 1), (10, 3), (30, 5)])
def test_a_fault_that_comes_and_goes_does_not_page_each_time(quiet_minutes, changes):
    watched = Watched()
    seen = [change for _ in range(8) for change in (*watched.minutes(1, **HOT), *watched.minutes(quiet_minutes))]
    assert (len(seen), seen[-1][2]) == (changes, "fail")


def test_a_flap_between_two_rounds_is_seen_and_clears():
    watched = Watched()
    watched.minutes()
    watched.flaps = 1
    [(first, _, verdict), (last, _, cleared)] = watched.minutes(20)
    assert (first, verdict != "pass", last, cleared) == (2, True, 7, "pass")


def test_a_fault_that_is_over_hides_no_later_one():
    watched = Watched()
    watched.minutes(1, power_limit_w=250.0)
    assert watched.minutes(30, power_limit_w=400.0) == []
    assert watched.verdicts.latest.verdicts == {"a": "warn"}


def test_a_programs_own_xid_does_not_stop_errors_from_adding_up():
    watched = Watched()
    watched.add(xid_alert(0, 13))
    changes = [change for minute in range(12) for change in watched.minutes(1, ecc_corrected=2 * minute)]
    assert changes == [(6, "pass", "warn")]


def test_a_limit_is_held_between_rounds_too():
    watched = Watched(limits={"temp_c": 85})
    watched.now += 1
    watched.add(Gpu(gpu=0, **BUSY, temp_c=86.0))
    assert watched.minutes(10, temp_c=60.0) == [(1, None, "fail"), (6, "fail", "pass")]


def test_a_few_corrected_errors_an_hour_never_add_up():
    watched = Watched()
    assert [change for hour in range(8) for change in watched.minutes(60, ecc_corrected=3 * hour)] == []


@pytest.mark.parametrize("ending", ["reboot", "waiver"])
def test_proof_stays_until_a_reboot_or_a_waiver(ending):
    watched = Watched()
    watched.minutes()
    watched.add(xid_alert(0, 79))
    assert watched.minutes(90) == [(2, "pass", "fail")]
    watched.add(replace(node()[0], boot="the agent's second start"))
    assert watched.minutes(10) == []
    if ending == "reboot":
        watched.add(Alert(level="info", code="booted", message="The node booted."))
    else:
        watched.verdicts.expect(Expectation(waivers=(Waiver(code="xid", reason="reseated", before=watched.now),)))
    assert [change[1:] for change in watched.minutes(10)] == [("fail", "pass")]
    watched.add(xid_alert(0, 79))
    assert [change[1:] for change in watched.minutes()] == [("pass", "fail")]


def test_a_waiver_ends_on_its_date():
    watched = Watched(waivers=(Waiver(code="power_throttle", reason="the PDU", until=START + 150),))
    assert watched.minutes(4, power_limit_w=300.0) == [(3, "pass", "warn")]
    assert "expired" in watched.verdicts.latest.notes[0]


def test_a_restart_is_no_change_and_silence_is():
    watched = Watched()
    watched.minutes()
    watched.add(Node(status="down", message="nothing listens"))
    assert watched.verdicts.judge(watched.now + 5).changes == []
    [change] = watched.verdicts.judge(watched.now + 65).changes
    assert (change.verdict, change.codes) == ("fail", ("node_down",))


def test_an_agent_that_answers_with_no_samples_does_not_pass():
    watched = Watched()
    watched.minutes()
    [change] = watched.verdicts.judge(watched.now + 120).changes
    assert (change.verdict, change.codes) == ("warn", ("not_checked",))


def test_a_node_that_answers_late_clears_under_its_name():
    watched = Watched(names=())
    watched.add(Node(status="down", address="10.0.0.7"), "10.0.0.7")
    assert watched.verdicts.judge(START + 4).verdicts == {}
    assert watched.minutes() == [(1, None, "fail")]
    watched.names = ("a",)
    watched.verdicts.add(replace(e, address="10.0.0.7") if isinstance(e, Node) else e for e in node())
    assert watched.minutes() == [(2, "fail", "pass")]
    assert watched.verdicts.latest.verdicts == {"a": "pass"}


def failures(*names):
    watched = Watched(names)
    watched.minutes(1, **HOT)
    return [replace(change, time=steady_time()) for change in watched.verdicts.latest.changes]


def test_many_changes_are_one_post_and_names_stay_text():
    with Receiver() as receiver:
        webhook = Webhook(receiver.url, pytest.fail, QUICK)
        webhook.send(failures("<!channel> @here <http://x|y> \x1b[31m&"))
        wait_for(lambda: receiver.posts)
        webhook.send(failures(*(f"gpu-{number}" for number in range(1, 41))))
        webhook.close()
    one, many = receiver.posts
    assert one["text"].startswith("FAIL &lt;!channel&gt; @\u200bhere &lt;http://x|y&gt; &amp; (action: fix).")
    assert (many["kind"], len(many["changes"])) == ("verdict_changes", 40)
    assert "FAIL gpu-[1-40] (action: fix)" in many["text"]


def test_a_server_that_fails_or_hangs_gets_every_change_in_order_later():
    said = []
    with Receiver(answers=[500, "hang", 429]) as receiver:
        webhook = Webhook(receiver.url, said.append, QUICK)
        webhook.send(failures("a", "b"))
        wait_for(lambda: len(receiver.posts) == 2)
        webhook.close()
    assert [post["node"] for post in receiver.posts] == ["a", "b"]
    assert (webhook.failed_posts, webhook.dropped_changes, said[-1]) == (3, 0, "The webhook answers again.")


@pytest.mark.parametrize("answer", [404, 302, "refuse"])
def test_what_cannot_be_posted_is_given_up_and_the_url_stays_secret(answer):
    said = []
    with Receiver(answers=[answer]) as receiver, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://user:SECRET@127.0.0.1:{unheard.getsockname()[1]}/SECRET" if answer == "refuse" else receiver.url
        webhook = Webhook(url, said.append, QUICK._replace(in_all_s=0.1))
        webhook.send(failures("a"))
        wait_for(lambda: webhook.dropped_changes)
        webhook.close()
    assert receiver.posts == []
    assert "was not told of 1 change" in said[-1]
    assert not [line for line in said if "SECRET" in line or "127.0.0.1" in line]


@pytest.mark.parametrize("url", ["SECRET", "file:///SECRET", "https://", "http://SECRET:port/", "http://[SECRET/"])
def test_a_bad_url_is_refused_unquoted(url):
    with pytest.raises(InputError) as refusal:
        Webhook(url, print)
    assert "SECRET" not in str(refusal.value)
