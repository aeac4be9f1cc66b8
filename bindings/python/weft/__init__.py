"""Moves lists of blocks between GPUs, hosts, files and object storage. Start with weft.Agent."""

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
