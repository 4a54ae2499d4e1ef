"""One exception for each kind of error."""


class Error(RuntimeError):
    """Any failure that bml reports. A rail's failure is none: that is an `Event`."""

    peer: int | None = None
    """The rank or peer that the error is about, if there is one."""


class CancelledError(Error):
    """The request was cancelled."""


class ClosedError(Error):
    """The job, group or endpoint is closed, or belongs to the process that forked this one."""


class ExhaustedError(Error):
    """Memory, descriptors or one of bml's limits ran out."""


class InvalidArgumentError(Error, ValueError):
    """An argument cannot be used, or the members of a group made different collective calls."""


class LaunchError(Error):
    """The job did not start: a rank died or did not arrive, or the launcher failed."""


class ParameterError(Error, ValueError):
    """A parameter is wrong, on this rank or another."""


class PeerClosedError(Error):
    """The peer has closed."""


class PeerFailedError(Error):
    """The peer died, or no path to it works."""


class RevokedError(Error):
    """A member gave the group up, by `revoke` or because a collective failed there."""


class TimedOutError(Error, TimeoutError):
    """The timeout passed."""


class TransportError(Error):
    """A transport could not do what was asked."""


class TruncatedError(Error):
    """The message was longer than the buffer, which holds its beginning."""


class UnconfirmedError(Error):
    """Messages may not have arrived."""


class UnreachableError(Error):
    """No transport joins two processes."""
