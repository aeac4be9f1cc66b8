"""The exceptions. Each is a weft.Error, and also the built-in one that it resembles."""


class Error(Exception):
    """Its text names the thing, the cause and, if there is one, the remedy."""


class InvalidArgumentError(Error, ValueError):
    """The call makes no sense as it was made."""


class NotRegisteredError(Error, LookupError):
    """A descriptor is outside every region, or its region has gone."""


class NotFoundError(Error, LookupError):
    """There is no such peer, file, bucket or object."""


class DeniedError(Error, PermissionError):
    """A read-only region, a file's mode or a server forbids it."""


class DisconnectedError(Error, ConnectionError):
    """The peer or server cannot be reached, has died or has restarted."""


class BusyError(Error):
    """The transfer is still in progress, or the port is taken."""


class TimedOutError(Error, TimeoutError):
    """No answer came in time."""


class CanceledError(Error):
    """The transfer was canceled, or one of its regions was deregistered."""


class NoSpaceError(Error, OSError):
    """The disk, a quota or memory is exhausted."""


class TransferError(Error, OSError):
    """Any other failure to move the bytes, a short read included."""


class UnsupportedError(Error):
    """This build or this machine cannot do it."""


class ClosedError(Error):
    """The agent has been closed."""


# In the order of weft::agent::Errc.
BY_CODE = (
    InvalidArgumentError,
    NotRegisteredError,
    NotFoundError,
    DeniedError,
    DisconnectedError,
    BusyError,
    TimedOutError,
    CanceledError,
    NoSpaceError,
    TransferError,
    UnsupportedError,
    ClosedError,
)
