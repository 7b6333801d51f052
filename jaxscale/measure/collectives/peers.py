"""TCP heartbeats to rank 0, separate from jax.distributed.

JAX's own heartbeats abort the process when a peer is missing. With `jax_enable_recoverability`
they leave it waiting in a collective instead. These connections tell who is missing while there is
still time to say so and to save results. They carry JSON, one message a line; an empty line is a
heartbeat.
"""

import contextlib
import json
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from jaxscale.core.errors import JaxscaleError
from jaxscale.core.units import format_duration

T = TypeVar("T")
HEARTBEAT = 0.5


class PeerLost(JaxscaleError):
    """Another process of the job never came, failed or went silent."""


class Peers:
    """This process's connections: to every other for process 0, and to process 0 for the rest."""

    def __init__(
        self, process_id: int, connections: dict[int, socket.socket], timeout: float
    ) -> None:
        self._id, self._connections, self._timeout = process_id, connections, timeout
        self._inbox: dict[int, deque[Any]] = {peer: deque() for peer in connections}
        self._open = set(connections)
        self._failure: str | None = None
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        self._closed = False
        for connection in connections.values():
            connection.settimeout(timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        if connections:
            self._listener.start()

    def gather(self, value: Any = None) -> list[Any]:
        """Every process's `value`, in order. Returns when all have called it."""
        if self._id != 0:
            self._send({"value": value})
            return self._receive(0)
        values = [value, *(self._receive(peer) for peer in sorted(self._connections))]
        self._send({"value": values})
        return values

    def run(self, work: Callable[[], T]) -> T:
        """Call `work`, but raise PeerLost as soon as a peer is lost, even if `work` hangs."""
        if not self._connections:
            return work()
        results: list[T] = []
        errors: list[BaseException] = []

        def attempt() -> None:
            try:
                results.append(work())
            except BaseException as error:
                errors.append(error)
            with self._changed:
                self._changed.notify_all()

        threading.Thread(target=attempt, daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: results or errors or self._failure)
            if errors and not isinstance(errors[0], JaxscaleError):
                # A collective can notice a dead peer a moment before the listener does.
                self._changed.wait_for(lambda: self._failure, timeout=2 * HEARTBEAT)
        if results:
            return results[0]
        raise PeerLost(self._failure) if self._failure else errors[0]

    def close(self, failure: str | None = None) -> None:
        """Hang up. With a `failure`, first tell the others why."""
        if failure is not None:
            self._fail(failure)
            if self._id == 0:  # JAX aborts the others once this process is gone: let them go first
                with self._changed:
                    self._changed.wait_for(lambda: not self._open, timeout=4 * HEARTBEAT)
        else:
            self._send({"done": True})
        self._closed = True
        for connection in self._connections.values():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)

    def _send(self, message: dict[str, Any] | None) -> None:
        data = ("" if message is None else json.dumps(message)).encode() + b"\n"
        with self._sending:
            for peer in list(self._open):
                with contextlib.suppress(OSError):  # the listener reports a broken connection
                    self._connections[peer].sendall(data)

    def _receive(self, peer: int) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._inbox[peer] or self._failure)
            if not self._inbox[peer]:
                raise PeerLost(self._failure)
            return self._inbox[peer].popleft()

    def _fail(self, message: str) -> None:
        if self._failure is None:
            self._send({"failure": message})
            self._failure = message

    def _listen(self) -> None:
        beat = time.monotonic()
        # Process 0 says nothing while it waits for the last to join, and then says who did not.
        heard = dict.fromkeys(self._connections, beat + 4 * HEARTBEAT)
        unread = dict.fromkeys(self._connections, b"")
        with selectors.DefaultSelector() as selector:
            for peer, connection in self._connections.items():
                selector.register(connection, selectors.EVENT_READ, peer)
            while self._open:
                for key, _ in selector.select(HEARTBEAT):
                    heard[key.data] = time.monotonic()
                    unread[key.data] = self._read(key.data, unread[key.data])
                    if key.data not in self._open:
                        selector.unregister(key.fileobj)
                if time.monotonic() - beat > HEARTBEAT and not self._closed:
                    beat = time.monotonic()
                    self._send(None)
                    for peer in [p for p in self._open if beat - heard[p] > self._timeout]:
                        self._lose(peer, f"has been silent for {format_duration(self._timeout)}")
                with self._changed:
                    self._changed.notify_all()
        for connection in self._connections.values():
            connection.close()

    def _read(self, peer: int, unread: bytes) -> bytes:
        """Take what `peer` sent, and return the unfinished last line."""
        try:
            data = self._connections[peer].recv(2**16)
        except OSError:
            data = b""
        if not data:
            self._open.discard(peer)
            self._lose(peer, "ended before the job was done")
        *texts, unread = (unread + data).split(b"\n")
        for message in map(json.loads, filter(None, texts)):
            if "value" in message:
                self._inbox[peer].append(message["value"])
            elif "failure" in message:
                self._fail(message["failure"])
            else:
                self._open.discard(peer)
        return unread

    def _lose(self, peer: int, how: str) -> None:
        self._fail(f"process {peer} {how}. Look at its output, and at its host's memory.")
