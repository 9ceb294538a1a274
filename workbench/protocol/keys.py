"""The cluster key: one secret from which both ends derive their CURVE key pairs."""

import os
import re
import tempfile
from _blake2 import blake2b  # hashlib would load OpenSSL, a tenth of an idle agent's memory
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs
import zmq
from zmq.utils import z85

from workbench.protocol.errors import InputError

KEY_VARIABLE = "WORKBENCH_KEY"
_FORMAT = re.compile(r"workbench-key-(\d+)\s+(\S+)")
_MAX_FILE_BYTES = 4096


@dataclass(frozen=True)
class KeyPair:
    public: bytes
    secret: bytes = field(repr=False)


@dataclass(frozen=True)
class ClusterKey:
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "ClusterKey":
        return cls(os.urandom(32))

    @classmethod
    def parse(cls, text: str, origin: str) -> "ClusterKey":
        found = _FORMAT.fullmatch(text.strip())
        if found and found[1] != "1":
            raise InputError(f"{origin} is a key of format {found[1]}, and this version reads 1: upgrade workbench.")
        if not found or not re.fullmatch(r"[0-9a-fA-F]{64}", found[2]):
            raise InputError(f"{origin} is not a whole workbench key: copy the key file from an agent's node again.")
        return cls(bytes.fromhex(found[2]))

    @property
    def line(self) -> str:
        return f"workbench-key-1 {self.secret.hex()}\n"

    @cached_property
    def agent(self) -> KeyPair:
        return self._derive(b"agent")

    @cached_property
    def workbench(self) -> KeyPair:
        return self._derive(b"workbench")

    def _derive(self, role: bytes) -> KeyPair:
        secret = z85.encode(blake2b(role, key=self.secret, digest_size=32).digest())
        return KeyPair(zmq.curve_public(secret), secret)


def key_path(given: Path | None) -> Path:
    if given is not None:
        return given
    if named := os.environ.get(KEY_VARIABLE):
        return Path(named).expanduser()
    return platformdirs.user_config_path("workbench") / "cluster.key"


def read_key(path: Path) -> ClusterKey:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES)
    except FileNotFoundError:
        raise InputError(
            f"There is no cluster key at {path}: copy there the file that workbench-agent made, or name it with --key."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read the key {path} ({error.strerror}): name a readable file with --key.") from None
    # A key is an ASCII token, whatever an editor has put around it. `decode_text` would double an agent's memory.
    return ClusterKey.parse(data.decode("ascii", "ignore").replace("\0", ""), str(path))


def create_key(path: Path) -> bool:
    """Make a key unless there is one, and say whether this call made it."""
    try:
        if path.exists():
            return False
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".key-") as draft:
            draft.write(ClusterKey.generate().line)
            draft.flush()
            os.fsync(draft.fileno())
            # A link fails when the name is taken, on NFS too, so many agents on one home agree on one whole key.
            os.link(draft.name, path)
    except OSError as error:
        if isinstance(error, FileExistsError) and os.path.lexists(path):
            return False
        raise InputError(f"Cannot create the key {path} ({error.strerror}): name another file with --key.") from None
    return True
