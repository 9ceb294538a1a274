import socket
import threading
from contextlib import contextmanager

import pytest
import zmq

from tests.harness import assert_refused, free_port, nodes, steady
from workbench.protocol import messages
from workbench.protocol.keys import ClusterKey, create_key, read_key


def key_of(bench):
    path = bench.folder / "config" / "workbench" / "cluster.key"
    create_key(path)
    return read_key(path)


@contextmanager
def client(address, server_key, pair):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        dealer.curve_serverkey, (dealer.curve_publickey, dealer.curve_secretkey) = server_key, pair
        with dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as monitor:
            dealer.connect(f"tcp://{address}")
            yield dealer, monitor


def member(bench, agent):
    key = key_of(bench)
    return client(agent.address, key.agent.public, (key.workbench.public, key.workbench.secret))


@pytest.mark.parametrize("command", [("run",), ()])
def test_a_wrong_key_is_named(bench, command):
    agent = bench.agent("a")
    assert "Created the cluster key" in agent.stderr
    (bench.folder / "other").write_text(ClusterKey.generate().line)
    assert_refused(bench.run(*command, "--nodes", agent.address, "--key", "other"), 3, "refused the key")


def test_knowing_the_agents_public_key_is_not_enough(bench):
    agent = bench.agent("a")
    with client(agent.address, key_of(bench).agent.public, zmq.curve_keypair()) as (_, monitor):
        assert monitor.poll(30_000)


def test_another_protocol_version_is_named(bench):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger, router.curve_server, router.curve_secretkey = 0, 1, key_of(bench).agent.secret
        port = router.bind_to_random_port("tcp://127.0.0.1")
        run = bench.start("run", "--nodes", f"127.0.0.1:{port}")
        assert router.poll(60_000)
        router.send_multipart([router.recv_multipart()[0], b"WBNC\x00\x63"])
        assert_refused(run.finish(), 3, "protocol version 99", "speaks 2")


def test_an_agent_tells_another_version_its_own(bench):
    with member(bench, bench.agent("a")) as (dealer, _):
        dealer.send(b"WBNC\x00\x63anything")
        assert dealer.poll(30_000)
        assert dealer.recv() == b"WBNC\x00\x02"


def test_an_unreachable_node_is_named(bench):
    address = f"127.0.0.1:{free_port()}"
    assert_refused(bench.run("run", "--nodes", f"{bench.agent('a').address},{address}"), 3, address, "nothing listens")
    assert not list(bench.folder.rglob("*.parquet*"))


def test_another_service_on_the_port_is_not_taken_for_a_wrong_key(bench):
    key_of(bench)
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].sendall(b"SSH-2.0-x\r\n"), daemon=True).start()
        assert_refused(bench.run("run", "--nodes", f"127.0.0.1:{server.getsockname()[1]}"), 3, "something other")


def test_a_taken_port_is_named(bench):
    taken = bench.agent("a").address
    second = bench.spawn(bench.agent("b").popen.args[0], "--listen", taken).finish()
    assert_refused(second, 2, "already in use", "--listen")


def test_malformed_and_oversized_messages_leave_the_agent_serving(bench):
    agent = bench.agent("a")
    viewer = bench.start("--nodes", agent.address, "--json", "--no-record")
    viewer.until("host")
    with member(bench, agent) as (dealer, _):
        for junk in (b"", b"junk", messages.encode(None) + b"\x91" * 5000, messages.encode(None) + b"\x80"):
            dealer.send(junk)
        assert "malformed" in viewer.until("alert", code="malformed")[0]["message"]
        dealer.send(bytes(2 * messages.MAX_MESSAGE_BYTES))
    assert bench.run("run", bench.suite(x=steady()), "--nodes", agent.address).code == 0


def test_two_agents_of_one_name_stay_two_nodes(bench):
    run = bench.run("run", bench.suite(x=steady()), "--nodes", nodes(bench.agent("a"), bench.agent("a")), "--json")
    assert (len(run.report["nodes"]), run.report["benchmarks"]["x"]["n"]) == (2, 2)
