import msgspec

from workbench.protocol.events import Host, Rate
from workbench_agent.spool import Spool


def kept(spool):
    events, _, _ = spool.read(0)
    return [msgspec.msgpack.decode(each)["kind"] for each in events]


def test_samples_are_dropped_before_results():
    spool = Spool("a", simulated=False, limit_bytes=20_000)
    spool.append([Rate(rate=1.0)] * 40 + [Host()] * 500)
    assert kept(spool).count("rate") == 40


def test_old_results_do_not_crowd_out_new_samples():
    spool = Spool("a", simulated=False, limit_bytes=20_000)
    spool.append([Rate(rate=1.0)] * 500 + [Host()] * 10)
    assert kept(spool)[-10:] == ["host"] * 10
