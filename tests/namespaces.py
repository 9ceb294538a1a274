"""Hosts in network namespaces of their own, joined by a bridge in another, where the workbench runs."""

import secrets
import shutil
import subprocess

import pytest


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Lab:
    def __init__(self, bench):
        self._bench = bench
        self._prefix = f"wb{secrets.token_hex(3)}"
        self._names = []
        if not shutil.which("ip") or not shutil.which("tc"):
            pytest.skip("network namespaces need iproute2")
        try:
            self._add("hub")
        except subprocess.CalledProcessError:
            pytest.skip("network namespaces need root")
        self.ip("hub", "link", "add", "br0", "type", "bridge")
        self.ip("hub", "addr", "add", "10.77.0.1/24", "dev", "br0")
        self.ip("hub", "link", "set", "br0", "up")

    def inside(self, name):
        return ("ip", "netns", "exec", f"{self._prefix}-{name}")

    def ip(self, name, *words):
        return ip("-n", f"{self._prefix}-{name}", *words)

    def host(self, name):
        """Its interface is eth0. Returns its address."""
        self._add(name)
        address = f"10.77.0.{len(self._names)}"
        peer = ("peer", "name", "eth0", "netns", f"{self._prefix}-{name}")
        self.ip("hub", "link", "add", f"to-{name}", "type", "veth", *peer)
        self.ip("hub", "link", "set", f"to-{name}", "master", "br0", "up")
        self.ip(name, "addr", "add", f"{address}/24", "dev", "eth0")
        self.ip(name, "link", "set", "eth0", "up")
        return address

    def agent(self, name, *arguments, env=None):
        return self._bench.agent(name, *arguments, listen=f"{self.host(name)}:7600", prefix=self.inside(name), env=env)

    def start(self, *arguments):
        return self._bench.start(*arguments, prefix=self.inside("hub"))

    def cut(self, name):
        """Packets vanish, and neither end is told."""
        self.ip("hub", "link", "set", f"to-{name}", "nomaster")

    def repair(self, name):
        self.ip("hub", "link", "set", f"to-{name}", "master", "br0")

    def close(self):
        for name in self._names:
            ip("netns", "delete", f"{self._prefix}-{name}")

    def _add(self, name):
        ip("netns", "add", f"{self._prefix}-{name}")
        self._names.append(name)
        self.ip(name, "link", "set", "lo", "up")
