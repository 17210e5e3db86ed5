"""What a parent and its child exchange."""

from __future__ import annotations

import os
import select
import socket
import tempfile
from typing import IO, NamedTuple

import msgspec

from ..core.outcome import FailureSite

#: A child's output starts afresh when it has reached this size.
MAX_OUTPUT_BYTES = 64 * 2**20
_LENGTH_BYTES = 8
_SITE_BYTES = 4096
_STACKS_BYTES = 2**16


class Channel:
    """Carries whole messages over a socket. That of `multiprocessing` allocates anew for each piece of a large one."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def send(self, message: bytes) -> None:
        self._socket.sendall(len(message).to_bytes(_LENGTH_BYTES) + message)

    def ready(self, seconds: float) -> bool:
        """Return whether a message, or the end of the connection, arrives in time."""
        return bool(self._poll.poll(seconds * 1000))

    def receive(self) -> bytearray:
        """Return the next message, or raise `EOFError` if the other side is gone."""
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return data

    def close(self) -> None:
        self._socket.close()


class ChildFiles(NamedTuple):
    """The descriptors of nameless files that the child writes, and that the parent can read once it is dead."""

    #: Its standard output and error.
    output: int
    #: Its stacks, if a signal comes.
    stacks: int
    #: Which compiler is in which phase.
    site: int

    def write_site(self, site: FailureSite) -> None:
        """Replace the site in one write, so that a death cannot leave half of it."""
        os.pwrite(self.site, msgspec.json.encode(site).ljust(_SITE_BYTES), 0)

    def read_site(self) -> FailureSite:
        return msgspec.json.decode(os.pread(self.site, _SITE_BYTES, 0) or b"{}", type=FailureSite)

    def read_stacks(self) -> str:
        return os.pread(self.stacks, _STACKS_BYTES, 0).decode(errors="replace")


def nameless_file() -> IO[bytes]:
    """Return a temporary file, in memory where that can be had, since it is emptied for every case."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("aifuzz"), "w+b", 0)
    return tempfile.TemporaryFile(buffering=0)


def read_tail(descriptor: int, limit: int) -> bytes:
    """Return the last `limit` bytes of a file."""
    return os.pread(descriptor, limit, max(0, os.fstat(descriptor).st_size - limit))


def clear(descriptor: int) -> None:
    """Empty a file. The child shares its position, so its next write is at the start."""
    os.ftruncate(descriptor, 0)
    os.lseek(descriptor, 0, os.SEEK_SET)
