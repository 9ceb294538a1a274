"""`--nodes`: a list, or `@FILE` as MPI, a batch system, /etc/hosts, Ansible or milabench writes it."""

import ipaddress
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from workbench.decoding import decode_text
from workbench.fleet.hostlist import ListedNode, distinct, expand_item, parse_hostlist, split_items
from workbench.protocol.errors import InputError, InputWarning
from workbench.protocol.messages import DEFAULT_PORT
from workbench.suite.reading import parse_mapping

_MAX_FILE_BYTES = 1 << 20
_MOST_SLOTS = 256
_FIRST_USER_PORT = 1024
_YAML_KEY = re.compile(r"""(?m)^[ \t{]*["']?(system|nodes|all|hosts|children)["']?:(\s|$)""")
_SECTION = re.compile(r"\[([A-Za-z_][\w.-]*)(?::(vars|children))?\]")
_RANKFILE = re.compile(r"^rank\s+\d+\s*=\s*")  # Open MPI's `rank 0=host slot=1`
_HEADINGS = {"host", "hosts", "hostname", "hostnames", "node", "nodes", "nodelist", "name", "ip", "address", "slots"}


def parse_nodes(text: str) -> list[ListedNode]:
    """In the order given, each address once."""
    nodes = _NodeFile(Path(text[1:])).nodes() if text.startswith("@") else parse_hostlist(text)
    if not nodes:
        raise InputError(f"The node list {text!r} names no node: write it like p3dn-[1-8],login:7601.")
    return nodes


class _NodeFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = _read(path)
        self._lines = [line.partition("#")[0].strip() for line in self._text.splitlines()]
        self._line_number = 0
        self._warnings: dict[str, str] = {}  # the first of each kind

    def nodes(self) -> list[ListedNode]:
        if _YAML_KEY.search(self._text):
            listed = self._milabench_nodes()
        elif any(_SECTION.fullmatch(line) or " ansible_" in line for line in self._lines):
            listed = self._ansible_nodes()
        else:
            listed = self._plain_nodes()
        try:
            nodes = distinct(listed)
        except InputError as error:
            raise InputError(f"{self._place()}: {error}") from None
        for message in self._warnings.values():
            warnings.warn(message, InputWarning, stacklevel=2)
        return nodes

    def _place(self) -> str:
        return f"{self._path}, line {self._line_number}" if self._line_number else str(self._path)

    def _warn(self, kind: str, message: str) -> None:
        self._warnings.setdefault(kind, f"{self._place()}: {message}")

    def _numbered_lines(self) -> Iterator[str]:
        for self._line_number, line in enumerate(self._lines, 1):  # noqa: B020
            if line:
                yield re.sub(r"\s*=\s*", "=", line)

    def _plain_nodes(self) -> Iterator[ListedNode]:
        is_first = True
        for line in self._numbered_lines():
            items = split_items(_RANKFILE.sub("", line))
            if is_first and items and {item.lower() for item in items} <= _HEADINGS and sum(map(bool, self._lines)) > 1:
                self._warn("heading", f"{line[:80]!r} is taken for a heading, not a node.")
            elif items:
                yield from self._nodes_of_line(items)
            is_first = False

    def _nodes_of_line(self, items: list[str]) -> list[ListedNode]:
        if len(items) > 1 and items[1].isdecimal():
            # `host 8`. Grid Engine's files go on with a queue and a processor range.
            items = items[:1] if len(items) > 2 and "@" in items[2] else [i for i in items if not i.isdecimal()]
        addresses = [item for item in items if _is_ip(item)]
        names = [item for item in items if not _is_ip(item)]
        if len(addresses) == 1 and names and all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            if any(name.startswith(("localhost", "ip6-")) for name in names):
                self._warn("loopback", f"{names[0]} is left out, as a line that every /etc/hosts has.")
                return []
            self._warn("named", f"{addresses[0]} and {names[0]} are taken for one node. For two, use two lines.")
            return [ListedNode(addresses[0], name=names[0])]
        return [self._without_slot_count(node) for item in items for node in expand_item(item)]

    def _without_slot_count(self, node: ListedNode) -> ListedNode:
        """MPICH and Intel MPI write `host:8` for eight processes."""
        if node.port <= _MOST_SLOTS:
            self._warn("slots", f"{node} is taken for {node.port} MPI slots, so the agent's port is {DEFAULT_PORT}.")
            return replace(node, port=DEFAULT_PORT)
        if node.port < _FIRST_USER_PORT:
            self._warn("port", f"{node} is taken for a port. If {node.port} is a count of MPI slots, remove it.")
        return node

    def _ansible_nodes(self) -> Iterator[ListedNode]:
        group, kind = "all", None
        users: dict[str, str] = {}
        hosts: list[tuple[str, ListedNode]] = []
        for line in self._numbered_lines():
            if section := _SECTION.fullmatch(line):
                group, kind = section.groups()
                continue
            if line.startswith(";") or kind == "children":
                continue
            settings = dict(re.findall(r"""ansible_(?:ssh_)?(host|user|port)=["']?([^\s"']+)""", line))
            self._check_ssh_port(settings.get("port"))
            if kind == "vars":
                if "user" in settings:
                    users[group] = settings["user"]
                continue
            for alias in expand_item(re.sub(r"\[(\d+):(\d+)\]", r"[\1-\2]", line.split()[0])):
                if alias.port != DEFAULT_PORT:
                    self._check_ssh_port(alias.port)
                hosts.append((group, _named_node(settings.get("host", alias.host), settings.get("user"), alias.host)))
        for group, node in hosts:
            yield _named_node(node.host, node.user or users.get(group) or users.get("all"), node.name)

    def _milabench_nodes(self) -> Iterator[ListedNode]:
        document = parse_mapping(self._text)
        system = document.get("system", document)
        entries = system.get("nodes") if isinstance(system, dict) else None
        if not isinstance(entries, list):
            raise InputError("it is YAML, but no milabench system file with a list `nodes`: list one node a line.")
        for entry in entries:
            if isinstance(entry, str):
                yield from expand_item(entry)
            elif isinstance(entry, dict) and (host := entry.get("ip") or entry.get("hostname") or entry.get("name")):
                self._check_ssh_port(entry.get("sshport"))  # Its `port` is for ranks, and not an agent's.
                yield _named_node(str(host), entry.get("user"), entry.get("name"))
            else:
                raise InputError("one of its nodes has no ip: give each one.")

    def _check_ssh_port(self, port: object) -> None:
        if port not in (None, 22, "22"):
            self._warn("ssh", f"the ssh port {port} is not used: put it in ssh's configuration, or --ssh 'ssh -p N'.")


def _named_node(host: str, user: object, name: object) -> ListedNode:
    host = f"[{host}]" if ":" in host and _is_ip(host) else host
    first, *_ = expand_item(f"{user}@{host}" if user else host)
    return replace(first, name=str(name)[:128] if name else None)


def _is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _read(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read the node list {path} ({cause}): check the name.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise InputError(f"The node list {path} is over 1 MiB, which is the limit: list one node a line.")
    return decode_text(data).rstrip("\x1a")
