#!/usr/bin/env python3
"""Stands in for `ip link set lo up` on a machine without iproute2."""

import fcntl
import socket
import struct
import sys

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1

if sys.argv[1:] != ["link", "set", "lo", "up"]:
    sys.exit("this stand-in knows only: ip link set lo up")
with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
