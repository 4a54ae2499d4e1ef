"""Carries the store of torchrun's agents over bml.

Each agent has one TCP connection to the agent that serves the store. If its rail dies, the workers
carry on, but the agents hang in their last barrier, or lose their heartbeats and end the job. So
that connection gives only a card, and the calls that follow are bml messages, in JSON.
"""

import contextlib
import itertools
import json
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed.elastic.rendezvous import c10d_rendezvous_backend, static_tcp_rendezvous

import bml
from bml.torch._start import poll

CARD = "bml/relay"
CARD_WAIT = 20.0
LINGER = 5.0
CALLS = {"add", "check", "compare_set", "delete_key", "get", "num_keys", "set"}


@contextlib.contextmanager
def relayed_stores() -> Iterator[None]:
    """Within this, a rendezvous that opens a `TCPStore` serves it over bml, or uses it so."""
    with contextlib.ExitStack() as stack:

        def open_store(
            host: str,
            port: int,
            size: int | None = None,
            is_master: bool = False,
            *a: Any,
            **k: Any,
        ) -> dist.Store:
            store = dist.TCPStore(host, port, size, is_master, *a, **k)
            try:
                endpoint = bml.Endpoint({"bml_show_traffic": False})
                stack.callback(_close, endpoint)
                if is_master:
                    stack.callback(Server(endpoint, store).close)
                    return store
                client = Client(endpoint, store)
            except (bml.Error, dist.DistError) as error:
                print(
                    "bml: warning: torchrun's own connection is not protected, so the job hangs "
                    f"or ends if its rail dies: {error}",
                    file=sys.stderr,
                )
                return store
            stack.callback(client.close)
            return client

        for module in (static_tcp_rendezvous, c10d_rendezvous_backend):
            stack.callback(setattr, module, "TCPStore", module.TCPStore)
            module.TCPStore = open_store
        yield


def _close(endpoint: bml.Endpoint) -> None:
    with contextlib.suppress(bml.Error):
        endpoint.close()


def _text(value: str | bytes) -> str:
    return (value.encode() if isinstance(value, str) else value).decode("latin-1")


class Server:
    """Answers on one thread, which never waits for a key: clients ask again."""

    def __init__(self, endpoint: bml.Endpoint, store: dist.TCPStore) -> None:
        # The agent's own connection is held while it waits.
        self._store = dist.TCPStore("localhost", store.port, timeout=store.timeout)
        # The store ends with this object, which the agent drops before the others have finished.
        self._served = store
        self._endpoint = endpoint
        self._clients: set[int] = set()
        self._thread = threading.Thread(target=self._serve, name="bml-store", daemon=True)
        self._thread.start()
        store.set(CARD, endpoint.card.hex())

    def close(self) -> None:
        # The other agents have yet to see the end of the last barrier.
        poll(lambda: not self._clients, LINGER)
        _close(self._endpoint)
        self._thread.join(LINGER)

    def _serve(self) -> None:
        while True:
            try:
                message = self._endpoint.recv()
                if message.nbytes == 0:
                    self._clients.discard(message.source)
                    continue
                self._clients.add(message.source)
                reply = json.dumps(self._answer(bytes(message.data)))
                self._endpoint.isend(reply.encode(), message.source, message.tag)
            except bml.ClosedError:
                return
            except bml.Error as error:
                self._clients -= {error.peer}
                time.sleep(0.05)

    def _answer(self, request: bytes) -> dict[str, Any]:
        try:
            name, arguments, values = json.loads(request)
            if name not in CALLS:
                raise ValueError(f"a store has no {name!r}")
            if name == "get" and not self._store.check(arguments):
                return {"result": None}
            result = getattr(self._store, name)(*arguments, *(v.encode("latin-1") for v in values))
        except Exception as error:
            return {"error": str(error)}
        return {"result": _text(result) if isinstance(result, bytes) else result}


class Client(dist.Store):
    def __init__(self, endpoint: bml.Endpoint, store: dist.TCPStore) -> None:
        super().__init__()
        self.set_timeout(store.timeout)
        if not poll(lambda: store.check([CARD]), CARD_WAIT):
            raise bml.LaunchError(f"run `bml env torch` on {store.host} too")
        self._endpoint = endpoint
        self._server = endpoint.add_peer(bytes.fromhex(store.get(CARD).decode()))
        self._tags = itertools.count()
        self._call("num_keys", limit=CARD_WAIT)

    def close(self) -> None:
        with contextlib.suppress(bml.Error):
            self._endpoint.send(b"", self._server, timeout=LINGER)

    def set(self, key: str, value: str | bytes) -> None:
        self._call("set", key, values=[value])

    def get(self, key: str) -> bytes:
        while (value := self._call("get", key)) is None:
            self.wait([key])
        return str(value).encode("latin-1")

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def add(self, key: str, value: int) -> int:
        return int(self._call("add", key, value))

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        return str(self._call("compare_set", key, values=[expected, desired])).encode("latin-1")

    def delete_key(self, key: str) -> bool:
        return bool(self._call("delete_key", key))

    def num_keys(self) -> int:
        return int(self._call("num_keys"))

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self._call("check", list(keys)))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        seconds = (timeout or self.timeout).total_seconds()
        if not poll(lambda: self.check(keys), seconds, longest_pause=0.2):
            raise dist.DistStoreError(f"wait timeout after {seconds:g} s, keys: {list(keys)}")

    def _call(
        self,
        name: str,
        *arguments: object,
        values: Sequence[str | bytes] = (),
        limit: float | None = None,
    ) -> Any:
        request = json.dumps([name, arguments, [_text(value) for value in values]])
        tag, limit = next(self._tags), limit or self.timeout.total_seconds()
        try:
            self._endpoint.send(request.encode(), self._server, tag, timeout=limit)
            reply = self._endpoint.recv(None, self._server, tag, timeout=limit)
        except bml.Error as error:
            raise dist.DistNetworkError(f"bml cannot reach torchrun's store: {error}") from None
        answer = json.loads(bytes(reply.data))
        if "error" in answer:
            raise dist.DistStoreError(answer["error"])
        return answer["result"]
