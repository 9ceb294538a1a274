import random

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from workbench.fleet.stream import Position, Stream
from workbench.protocol.events import Gap, Gpu, Host, Rate
from workbench.protocol.messages import Batch, Interface
from workbench.scheduler.rendezvous import Peer, meeting_address
from workbench_agent.spool import Spool, thinned


def batch(events, after, upto):
    clocks = {"asked_at": 0, "held_s": 0, "agent_time": 0}
    return Batch(boot="b", after=after, upto=upto, events=events, more=False, running=(), **clocks)


@given(st.integers(0, 10**6))
def test_any_loss_repeat_or_delay_gives_each_event_once_or_as_a_gap(seed):
    rng = random.Random(seed)
    spool = Spool("a", simulated=False, limit_bytes=rng.choice([2000, 20_000, 10**7]))
    stream, in_flight, seen = Stream("a", backlog=False, position=Position("b", 0)), [], []

    def ask():
        events, upto, _ = spool.read(stream.after)
        return batch(events, stream.after, upto)

    for _ in range(200):
        spool.append([rng.choice([Host(), Host(), Rate(rate=1)]) for _ in range(rng.randrange(4))])
        in_flight += [ask()] * rng.choice([0, 0, 0, 1, 2])
        if in_flight and rng.random() < 0.4:
            seen += stream.batch(in_flight.pop(rng.randrange(len(in_flight)))) or ()
    seen += stream.batch(ask())
    numbers = [event.seq for event in seen if not isinstance(event, Gap)]
    assert numbers == sorted(set(numbers))
    assert len(numbers) + sum(event.count for event in seen if isinstance(event, Gap)) == spool.last
    assert [event.time for event in seen] == sorted(event.time for event in seen)


def test_an_event_that_cannot_be_read_is_counted_and_its_neighbours_kept():
    raws = [Host(seq=1), {"kind": "host", "seq": 2, "cpu_pct": "high"}, {"kind": "later", "seq": 3}, Host(seq=4)]
    stream = Stream("a", backlog=False, position=Position("b", 0))
    events = stream.batch(batch([msgspec.Raw(msgspec.msgpack.encode(raw)) for raw in raws], 0, 4))
    assert [(event.kind, event.seq) for event in events[:2]] == [("host", 1), ("host", 4)]
    assert events[2].count == 2


def test_samples_that_were_not_asked_for_are_no_loss():
    samples = [Gpu(time=4000.0 + n, seq=n + 1, gpu=0, status="lost" if n == 6 else "ok") for n in range(8)]
    kept = thinned([msgspec.Raw(msgspec.msgpack.encode(each)) for each in samples], 4, 1)
    sent = msgspec.structs.replace(batch(kept, 0, 8), skipped=8 - len(kept))
    received = Stream("a", backlog=False, position=Position("b", 0)).batch(sent)
    assert [(event.kind, event.seq) for event in received] == [("gpu", 1), ("gpu", 5), ("gpu", 7)]


def test_ranks_meet_on_the_fastest_shared_network_or_where_we_reach_the_first():
    def peer(number, **cidrs):
        speeds = {"eth": 1000, "ib": 200_000, "docker": 400_000}
        interfaces = [Interface(name=name, cidr=cidr, speed_mbit=speeds[name]) for name, cidr in cidrs.items()]
        return Peer(interfaces, str(number), cidrs["eth"].partition("/")[0])

    alike = [peer(n, eth=f"10.0.0.{n}/24", ib=f"10.1.0.{n}/24", docker="172.17.0.1/16") for n in (1, 2)]
    assert meeting_address(alike) == "10.1.0.1"
    assert meeting_address([alike[0], peer(3, eth="10.9.0.3/24", docker="172.17.0.1/16")]) == "10.0.0.1"
    assert meeting_address([alike[0], alike[0]]) == "127.0.0.1"
