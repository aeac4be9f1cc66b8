"""Weft's counters, for the client tests in Python."""

import collections
import ctypes


class Counter(ctypes.Structure):
    """weft_counter_t"""

    _fields_ = (
        ("transport", ctypes.c_char_p),
        ("protocol", ctypes.c_char_p),
        ("figures", ctypes.c_uint64 * 4),
    )


def operations_started(libucp: ctypes.CDLL) -> collections.Counter[tuple[str, str]]:
    """By transport and protocol. One that only peers have used is there with 0."""
    counters = (Counter * 64)()
    count = libucp.weft_process_counters(counters, ctypes.c_size_t(len(counters)))
    return collections.Counter(
        {(c.transport.decode(), c.protocol.decode()): c.figures[0] for c in counters[:count]}
    )
