"""Moves lists of blocks between GPUs, hosts, files and object storage. Start with weft.Agent."""

# The library needs OpenSSL for S3. A Python that brings its own, as conda's does, has to load that
# one first: its other parts could not work with the system's older one.
import hashlib  # noqa: F401

from weft._agent import Agent
from weft._errors import (
    BusyError,
    CanceledError,
    ClosedError,
    DeniedError,
    DisconnectedError,
    Error,
    InvalidArgumentError,
    NoSpaceError,
    NotFoundError,
    NotRegisteredError,
    TimedOutError,
    TransferError,
    UnsupportedError,
)
from weft._handles import Descriptor, Notification, Region, RegionInfo, Transfer
from weft._native import Kind, List, Op, State

__all__ = [
    "Agent",
    "BusyError",
    "CanceledError",
    "ClosedError",
    "DeniedError",
    "Descriptor",
    "DisconnectedError",
    "Error",
    "InvalidArgumentError",
    "Kind",
    "List",
    "NoSpaceError",
    "NotFoundError",
    "NotRegisteredError",
    "Notification",
    "Op",
    "Region",
    "RegionInfo",
    "State",
    "TimedOutError",
    "Transfer",
    "TransferError",
    "UnsupportedError",
]
