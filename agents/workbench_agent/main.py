"""The `workbench-agent` command. It uses argparse, which keeps an idle agent small."""

import argparse
import logging
import math
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from workbench.protocol import VERSION
from workbench.protocol.errors import InputError, WorkbenchError
from workbench.protocol.events import Alert
from workbench.protocol.keys import ClusterKey, create_key, key_path, read_key
from workbench.protocol.launch import DRIVER_START_S
from workbench.protocol.logs import discard_logs, log_to_file
from workbench.protocol.messages import DEFAULT_PORT
from workbench.protocol.simulated_faults import Fault
from workbench.protocol.sockets import Address
from workbench.protocol.text import one_line
from workbench_agent.agent import AgentOptions
from workbench_agent.local import LocalMachine
from workbench_agent.machine import Machine
from workbench_agent.managed import KEY_WAIT_S, Managed
from workbench_agent.server import PortTaken, Server
from workbench_agent.telemetry.monitor import SLOW_START_S, TelemetryOptions

_MAX_SIMULATED = (4096, 16)
_SIMULATED_SPOOL_MB = 512  # shared by the fleet
_DEFAULT_HISTORY_MB = 200


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}: see `workbench-agent --help`.")


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="workbench-agent", description="Serve this node's telemetry, and run benchmarks on it.")
    add = parser.add_argument
    add("--node", metavar="NAME", help="this node's name in views and recordings (default: the host name)")
    add("--listen", metavar="HOST:PORT", default="0.0.0.0", help=f"default: all interfaces, port {DEFAULT_PORT}")
    add("--key", metavar="FILE", type=Path, help="the cluster key (default: $WORKBENCH_KEY, else the config folder's)")
    add("--interval", metavar="SECONDS", type=float, default=1.0, help="time between samples (default: 1)")
    add("--watch-only", action="store_true", help="serve telemetry, and refuse to run anything")
    add("--cpu-slots", metavar="N", type=int, help="devices that a node with no GPU has (default: 1)")
    add("--allow-shaping", metavar="IFACE", help="let a suite's link_limit shape this interface with tc")
    add("--spool-mb", metavar="MB", type=float, default=64, help="events kept in memory (default: 64)")
    add("--history", metavar="DIR", type=Path, help="keep telemetry there too, so that --since outlasts a restart")
    add("--history-mb", metavar="N", type=float, help=f"the most that --history holds (default: {_DEFAULT_HISTORY_MB})")
    add("--process-commands", action="store_true", help="send the command lines of GPU processes, secrets and all")
    sysfs, kmsg = os.environ.get("WORKBENCH_SYSFS") or "/sys", os.environ.get("WORKBENCH_KMSG") or "/dev/kmsg"
    add("--sysfs", metavar="DIR", type=Path, default=sysfs, help="default: $WORKBENCH_SYSFS, else /sys")
    add("--kmsg", metavar="FILE", type=Path, default=kmsg, help="the kernel log: $WORKBENCH_KMSG, else /dev/kmsg")
    add("--simulate", metavar="NODESxGPUS", help="serve a simulated fleet, on consecutive ports")
    add("--fault", metavar="KIND@NODE:GPU", action="append", default=[], help="give the simulated fleet a fault")
    add("--prometheus", metavar="HOST:PORT", help="also serve telemetry and current rates there, for Prometheus")
    add("--log-file", metavar="FILE", type=Path, help="append a debug log to it")
    add("--version", action="version", version=VERSION)
    add("--managed", action="store_true", help=argparse.SUPPRESS)
    add("--key-wait", type=float, default=KEY_WAIT_S, help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if not 0.05 <= args.interval <= 3600:
        parser.error("--interval must be from 0.05 to 3600 seconds")
    if args.cpu_slots is not None and not 1 <= args.cpu_slots <= 256:
        parser.error("--cpu-slots must be from 1 to 256")
    if not 0 < args.spool_mb <= 65536:
        parser.error("--spool-mb must be above 0 and at most 65536")
    if args.history_mb is not None and args.history is None:
        parser.error("--history-mb limits the folder of --history, so it needs that")
    if args.history_mb is not None and not 0.1 <= args.history_mb <= 1e6:
        parser.error("--history-mb must be from 0.1 to 1000000")
    if args.fault and args.simulate is None:
        parser.error("--fault changes simulated measurements only, so it needs --simulate")
    if args.node is not None and not (0 < len(args.node) <= 128 and args.node.strip()):
        parser.error("--node must be a name of 1 to 128 characters")
    return args


def _machines(args: argparse.Namespace) -> dict[str, Machine]:
    if args.simulate is None:
        name = one_line(args.node or os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0])
        if not os.path.isdir(args.sysfs):  # noqa: PTH112 - pathlib raises where a parent folder may not be entered
            _say(f"{args.sysfs} is not a folder, so RDMA ports and the PCI bus are not read: check --sysfs.")
        folders = (args.history.resolve(),) if args.history else ()
        telemetry = TelemetryOptions(args.interval, args.sysfs, args.kmsg, args.process_commands, folders=folders)
        return {name: LocalMachine(telemetry, cpu_slots=args.cpu_slots, shaping=args.allow_shaping)}
    found = re.fullmatch(r"([0-9]{1,6})[xX×]([0-9]{1,6})", args.simulate)
    if not found or not all(0 < int(n) <= most for n, most in zip(found.groups(), _MAX_SIMULATED, strict=True)):
        raise InputError(
            f"{args.simulate!r} is not a fleet size: write NODESxGPUS, such as 8x8, "
            f"up to {_MAX_SIMULATED[0]}x{_MAX_SIMULATED[1]}."
        )
    from workbench_agent.simulation.fleet import SimulatedFleet

    fleet = SimulatedFleet(int(found[1]), int(found[2]), args.interval)
    for fault in args.fault:
        fleet.inject(Fault.parse(fault))
    return {f"{one_line(args.node or 'sim')}-{number}": m for number, m in enumerate(fleet.machines, 1)}


def _key(given: Path | None) -> ClusterKey:
    path = key_path(given)
    if create_key(path):
        _say(f"Created the cluster key {path}. Copy it to the same place on every node and where you run workbench.")
    return read_key(path)


def _bind(server: Server, machines: dict[str, Machine], listen: Address, args: argparse.Namespace) -> list[Address]:
    spool_mb = args.spool_mb if args.simulate is None else min(args.spool_mb, _SIMULATED_SPOOL_MB / len(machines))
    addresses = []
    for index, (name, machine) in enumerate(machines.items()):
        history = None
        if args.history is not None:
            from workbench_agent.history.store import HistoryStore

            limit_bytes = int((args.history_mb or _DEFAULT_HISTORY_MB) * 1e6 / len(machines))
            history = HistoryStore(args.history, name, limit_bytes)
        options = AgentOptions(args.watch_only, int(spool_mb * 2**20), history)
        port = listen.port + index if listen.port else 0
        addresses.append(server.add(name, machine, Address(listen.host, port), options))
    return addresses


def _serve(args: argparse.Namespace) -> None:
    if args.log_file:
        log_to_file(args.log_file)
    listen = Address.to_listen_on(args.listen)
    managed = Managed(args.key_wait) if args.managed else None
    machines = _machines(args)
    if listen.port + len(machines) > 65536:
        raise InputError(f"{len(machines)} ports from {listen.port} pass 65535: give --listen a lower port.")
    server = Server(managed.key if managed else _key(args.key), len(machines))
    try:
        addresses = _bind(server, machines, listen, args)
    except PortTaken:
        if not managed:
            raise
        # It may be held by the agent of an earlier launch. The workbench finds out when it connects.
        managed.announce(next(iter(machines)), [listen.port])
        return
    if args.prometheus:
        from workbench_agent.prometheus import export

        served = export(server.agents, Address.to_listen_on(args.prometheus))
        _say(f"Prometheus can scrape http://{served}/metrics")
    stopping = threading.Event()

    def stop(*_: object) -> None:
        stopping.set()
        server.wake()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup means it
        signal.signal(signal.SIGHUP, (lambda *_: None) if managed and managed.lingers else stop)

    def should_stop() -> bool:
        return stopping.is_set() or (managed is not None and managed.over(server.agents[0]))

    with ExitStack() as stack:
        if args.history is not None:
            from workbench_agent.history.writer import HistoryWriter

            stack.enter_context(HistoryWriter(server.agents))
        stack.callback(server.close)
        for agent in server.agents:
            agent.machine.open(agent.emit)
        if managed:
            managed.follow_stdin(server.wake)
        machine = server.agents[0].machine
        if not _wait_for_gpus(machine, should_stop, SLOW_START_S):
            _say(f"Waiting for the NVIDIA driver to start, for {DRIVER_START_S:g} s at most. If it hangs, read dmesg.")
        if managed:
            # The workbench that started this agent is about to plan work for its GPUs.
            _wait_for_gpus(machine, should_stop, math.inf)
            if not should_stop():
                managed.announce(server.agents[0].name, [address.port for address in addresses])
        else:
            if machine.starting and not should_stop():
                _say(f"Serving {server.agents[0].name} on {addresses[0]}: the host's figures until then.")
                server.serve(until=lambda: should_stop() or not machine.starting)
            if not should_stop():
                _announce(server, addresses)
        server.serve(until=should_stop)


def _wait_for_gpus(machine: Machine, should_stop: Callable[[], bool], timeout_s: float) -> bool:
    """False if the time ran out."""
    deadline_s = time.monotonic() + timeout_s
    while machine.starting and not should_stop():
        if time.monotonic() >= deadline_s:
            return False
        time.sleep(0.01)
    return True


def _announce(server: Server, addresses: list[Address]) -> None:
    first = server.agents[0]
    node, details = first.machine.inventory()
    if first.machine.simulated:
        _say(f"Serving {len(addresses)} SIMULATED nodes on {addresses[0]} to port {addresses[-1].port}.")
    else:
        for notice in details:
            if isinstance(notice, Alert):
                _say(notice.message)
        devices = f"{node.gpu_count} × {node.gpu_model}" if node.cpu_slots is None else node.cpu_model
        _say(f"Serving {first.name} on {addresses[0]}: {devices}.")


def _say(message: str) -> None:
    logging.getLogger(__name__).info("%s", message)
    with suppress(OSError):
        print(one_line(message), file=sys.stderr, flush=True)


def main(argv: list[str] | None = None) -> int:
    discard_logs()
    try:
        _serve(_parse(argv))
    except WorkbenchError as error:
        _say(f"workbench-agent: {error}")
        return error.exit_code
    return 0
