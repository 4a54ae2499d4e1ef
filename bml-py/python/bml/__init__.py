"""Messages and collectives between the processes of a parallel job, with failover.

    with bml.Job() as job:
        job.all_reduce(array)

Start such a program with `bml run -n 4 -- python program.py`, `mpirun` or `srun`.
"""

from ._errors import (
    CancelledError,
    ClosedError,
    Error,
    ExhaustedError,
    InvalidArgumentError,
    LaunchError,
    ParameterError,
    PeerClosedError,
    PeerFailedError,
    RevokedError,
    TimedOutError,
    TransportError,
    TruncatedError,
    UnconfirmedError,
    UnreachableError,
)
from ._native import (
    Endpoint,
    Event,
    Group,
    Job,
    Message,
    PeerStatus,
    RailStatus,
    RawBuffer,
    Request,
    __version__,
)

__all__ = [
    "CancelledError",
    "ClosedError",
    "Endpoint",
    "Error",
    "Event",
    "ExhaustedError",
    "Group",
    "InvalidArgumentError",
    "Job",
    "LaunchError",
    "Message",
    "ParameterError",
    "PeerClosedError",
    "PeerFailedError",
    "PeerStatus",
    "RailStatus",
    "RawBuffer",
    "Request",
    "RevokedError",
    "TimedOutError",
    "TransportError",
    "TruncatedError",
    "UnconfirmedError",
    "UnreachableError",
    "__version__",
]
