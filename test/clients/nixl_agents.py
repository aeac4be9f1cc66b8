"""Two of NIXL's agents, in two processes, write and read scattered blocks with notifications.

Usage: nixl_agents.py thread|polled
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import nixl
import numpy as np

BLOCKS, SIZE = 512, 4096
ORDER = np.random.default_rng(0).permutation(BLOCKS).astype(np.int32)
LONG_NOTIFICATION = b"read" * 50_000


def pattern() -> np.ndarray:
    return np.random.default_rng(1).integers(1, 256, (BLOCKS, SIZE), np.uint8)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "still waiting at the deadline"
        time.sleep(0.0001)


def open_agent(name: str, cache: np.ndarray) -> Any:
    agent = nixl.nixl_agent(name, nixl.nixl_agent_config(sys.argv[1] == "thread"))
    agent.register_memory([(cache.ctypes.data, cache.nbytes, 0, "")], "DRAM")
    return agent


def prepare(agent: Any, owner: str, address: int) -> Any:
    blocks = [(address + i * SIZE, SIZE, 0) for i in range(BLOCKS)]
    return agent.prep_xfer_dlist(owner, blocks, "DRAM")


def leave() -> None:
    """On OpenUCX the wheel loads its libnl, which crashes in its destructor."""
    if os.environ.get("WEFT_REFERENCE"):
        os._exit(0)


def target(pipe: Connection) -> None:
    cache = np.zeros((BLOCKS, SIZE), np.uint8)
    agent = open_agent("target", cache)
    pipe.send((agent.get_agent_metadata(), cache.ctypes.data))
    agent.add_remote_agent(pipe.recv())
    wait_until(lambda: agent.check_remote_xfer_done("initiator", b"written"))
    assert np.array_equal(cache[ORDER], pattern())
    wait_until(lambda: agent.check_remote_xfer_done("initiator", LONG_NOTIFICATION))
    agent.send_notif("initiator", b"checked")
    wait_until(lambda: not agent.get_new_notifs() and pipe.poll())
    leave()


def initiator(pipe: Connection) -> None:
    cache = pattern()
    agent = open_agent("initiator", cache)
    metadata, address = pipe.recv()
    pipe.send(agent.get_agent_metadata())
    local = prepare(agent, "NIXL_INIT_AGENT", cache.ctypes.data)
    remote = prepare(agent, agent.add_remote_agent(metadata), address)

    def move(op: str, notification: bytes) -> None:
        in_order = np.arange(BLOCKS, dtype=np.int32)
        handle = agent.make_prepped_xfer(op, local, in_order, remote, ORDER, notification)
        assert agent.transfer(handle) != "ERR"
        wait_until(lambda: agent.check_xfer_state(handle) == "DONE")
        agent.release_xfer_handle(handle)

    move("WRITE", b"written")
    cache[:] = 0
    move("READ", LONG_NOTIFICATION)
    assert np.array_equal(cache, pattern())
    wait_until(lambda: agent.check_remote_xfer_done("target", b"checked"))
    pipe.send("done")


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    near, far = spawn.Pipe()
    other = spawn.Process(target=target, args=(far,), daemon=True)
    other.start()
    far.close()
    initiator(near)
    other.join(30)
    assert other.exitcode == 0
    print("all cases passed on 2 ranks", flush=True)
    leave()
