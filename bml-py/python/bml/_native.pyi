import os
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from types import GenericAlias, TracebackType
from typing import Any, Generic, Literal, NoReturn, Protocol, Self, TypeAlias, TypeVar, final

from typing_extensions import Buffer, disjoint_base

__all__ = [
    "Endpoint",
    "Event",
    "Group",
    "Job",
    "Message",
    "PeerStatus",
    "RailStatus",
    "RawBuffer",
    "Request",
    "_Wakeups",
    "__version__",
    "_command",
    "_exiting",
]

__version__: str

_T_co = TypeVar("_T_co", covariant=True)

if sys.version_info >= (3, 12):
    _Buffer: TypeAlias = Buffer | RawBuffer
else:
    # NumPy's stubs declare the buffer protocol only from 3.12.
    class _Array(Protocol):
        @property
        def __array_interface__(self) -> Any: ...

    _Buffer: TypeAlias = Buffer | RawBuffer | _Array

_Op: TypeAlias = Literal["sum", "product", "min", "max", "band", "bor", "bxor"]
_Dtype: TypeAlias = Literal[
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
_Counts: TypeAlias = Sequence[int] | None
_Params: TypeAlias = Mapping[str, str | int | bool | os.PathLike[str]] | None

@final
class RawBuffer:
    def __new__(cls, owner: object, address: int, nbytes: int, dtype: _Dtype = "uint8") -> Self: ...

@final
class Message:
    @property
    def source(self) -> int: ...
    @property
    def tag(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def data(self) -> Any: ...

@final
class Event:
    @property
    def kind(self) -> str: ...
    @property
    def peer(self) -> int | None: ...
    @property
    def host(self) -> str | None: ...
    @property
    def at(self) -> float: ...
    @property
    def from_rail(self) -> str | None: ...
    @property
    def to_rail(self) -> str | None: ...
    @property
    def cause(self) -> str: ...

@final
class RailStatus:
    @property
    def transport(self) -> str: ...
    @property
    def local(self) -> str: ...
    @property
    def remote(self) -> str | None: ...
    @property
    def state(self) -> str: ...
    @property
    def bytes_sent(self) -> int: ...
    @property
    def bytes_received(self) -> int: ...
    @property
    def bytes_read(self) -> int: ...
    @property
    def bytes_per_second(self) -> int: ...
    @property
    def round_trip(self) -> float | None: ...
    @property
    def losses_per_million(self) -> int | None: ...
    @property
    def last_fault(self) -> str | None: ...

@final
class PeerStatus:
    @property
    def state(self) -> str: ...
    @property
    def rails(self) -> list[RailStatus]: ...
    @property
    def messages_sent(self) -> int: ...
    @property
    def messages_received(self) -> int: ...
    @property
    def failovers(self) -> int: ...
    @property
    def frames_replayed(self) -> int: ...
    @property
    def duplicates_dropped(self) -> int: ...
    @property
    def replay_bytes(self) -> int: ...
    @property
    def unexpected_bytes(self) -> int: ...

@final
class Request(Generic[_T_co]):
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def done(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> _T_co: ...
    def cancel(self) -> bool: ...
    def add_done_callback(self, callback: Callable[[Self], object]) -> None: ...
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def send(self, value: None, /) -> Any: ...
    def throw(self, error: BaseException, /) -> NoReturn: ...
    def close(self) -> None: ...
    def _poll(self, wakeups: _Wakeups, token: object) -> bool: ...
    def _stop_awaiting(self) -> None: ...
    def _take_callbacks(self) -> list[Callable[[Self], object]]: ...

@disjoint_base
class Endpoint:
    def __new__(cls, params: _Params = None) -> Self: ...
    @property
    def card(self) -> bytes: ...
    def add_peer(self, card: bytes) -> int: ...
    def remove_peer(self, peer: int) -> None: ...
    def context(self, name: str) -> Endpoint: ...
    def send(
        self, buffer: _Buffer, dest: int, tag: int = 0, *, timeout: float | None = None
    ) -> None: ...
    def isend(self, buffer: _Buffer, dest: int, tag: int = 0) -> Request[None]: ...
    def recv(
        self,
        buffer: _Buffer | None = None,
        source: int | None = None,
        tag: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Message: ...
    def irecv(
        self, buffer: _Buffer | None = None, source: int | None = None, tag: int | None = None
    ) -> Request[Message]: ...
    def probe(
        self, source: int | None = None, tag: int | None = None, *, timeout: float | None = None
    ) -> Message: ...
    def iprobe(self, source: int | None = None, tag: int | None = None) -> Request[Message]: ...
    def flush(self, peer: int | None = None, *, timeout: float | None = None) -> None: ...
    def iflush(self, peer: int | None = None) -> Request[None]: ...
    def next_event(self, *, timeout: float | None = None) -> Event: ...
    def inext_event(self) -> Request[Event]: ...
    def events(self) -> list[Event]: ...
    def status(self, peer: int) -> PeerStatus: ...
    def metrics(self) -> str: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...

@disjoint_base
class Group(Endpoint):
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def hostname(self, rank: int) -> str: ...
    def context(self, name: str) -> Group: ...
    def group(self, name: str, ranks: Sequence[int]) -> Group: ...
    def revoke(self, cause: str) -> None: ...
    def barrier(self, *, timeout: float | None = None) -> None: ...
    def ibarrier(self, *, timeout: float | None = None) -> Request[None]: ...
    def broadcast(
        self, buffer: _Buffer, root: int = 0, *, timeout: float | None = None
    ) -> None: ...
    def ibroadcast(
        self, buffer: _Buffer, root: int = 0, *, timeout: float | None = None
    ) -> Request[None]: ...
    def reduce(
        self,
        buffer: _Buffer,
        root: int = 0,
        op: _Op = "sum",
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def ireduce(
        self,
        buffer: _Buffer,
        root: int = 0,
        op: _Op = "sum",
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def all_reduce(
        self,
        buffer: _Buffer,
        op: _Op = "sum",
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def iall_reduce(
        self,
        buffer: _Buffer,
        op: _Op = "sum",
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def gather(
        self,
        send: _Buffer,
        recv: _Buffer | None,
        root: int = 0,
        counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def igather(
        self,
        send: _Buffer,
        recv: _Buffer | None,
        root: int = 0,
        counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def scatter(
        self,
        send: _Buffer | None,
        recv: _Buffer,
        root: int = 0,
        counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def iscatter(
        self,
        send: _Buffer | None,
        recv: _Buffer,
        root: int = 0,
        counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def all_gather(
        self, send: _Buffer, recv: _Buffer, counts: _Counts = None, *, timeout: float | None = None
    ) -> None: ...
    def iall_gather(
        self, send: _Buffer, recv: _Buffer, counts: _Counts = None, *, timeout: float | None = None
    ) -> Request[None]: ...
    def reduce_scatter(
        self,
        send: _Buffer,
        recv: _Buffer,
        op: _Op = "sum",
        counts: _Counts = None,
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def ireduce_scatter(
        self,
        send: _Buffer,
        recv: _Buffer,
        op: _Op = "sum",
        counts: _Counts = None,
        dtype: _Dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...
    def all_to_all(
        self,
        send: _Buffer,
        recv: _Buffer,
        send_counts: _Counts = None,
        recv_counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    def iall_to_all(
        self,
        send: _Buffer,
        recv: _Buffer,
        send_counts: _Counts = None,
        recv_counts: _Counts = None,
        *,
        timeout: float | None = None,
    ) -> Request[None]: ...

@final
class Job(Group):
    def __new__(cls, params: _Params = None) -> Self: ...
    @staticmethod
    def from_all_gather(
        rank: int, size: int, all_gather: Callable[[bytes], Sequence[bytes]], params: _Params = None
    ) -> Job: ...
    @staticmethod
    def join(name: str) -> Group: ...
    def card_of(self, rank: int) -> bytes: ...
    @property
    def fallbacks(self) -> list[str]: ...

@final
class _Wakeups:
    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def take(self) -> list[Any]: ...

def _command(program: list[str], arguments: list[str]) -> int: ...
def _exiting() -> None: ...
