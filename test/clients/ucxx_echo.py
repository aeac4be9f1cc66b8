"""UCXX's listener in one process and a client in another exchange tagged and stream messages."""

import asyncio
import multiprocessing
from typing import Any

import numpy as np
import ucxx

SIZES = (1, 1000, 100_000, 3_000_000)


def pattern(size: int) -> np.ndarray:
    return np.random.default_rng(size).integers(1, 256, size, np.uint8)


async def stream(endpoint: Any, call: str, data: np.ndarray) -> None:
    """Only the lower-level endpoint has the stream calls."""
    await getattr(endpoint._ep, f"stream_{call}")(ucxx._lib.arr.Array(data)).wait()


async def echo(endpoint: Any) -> None:
    """Returns each tagged message reversed on the stream, and each of the stream's as a tagged."""
    for size in SIZES:
        data = np.zeros(size, np.uint8)
        await endpoint.recv(data)
        await stream(endpoint, "send", data[::-1].copy())
        await stream(endpoint, "recv", data)
        await endpoint.send(data)
    await endpoint.recv(np.zeros(1, np.uint8))


async def call(port: int) -> None:
    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    for size in SIZES:
        answer = np.zeros(size, np.uint8)
        await endpoint.send(pattern(size))
        await stream(endpoint, "recv", answer)
        assert np.array_equal(answer[::-1], pattern(size))
        await stream(endpoint, "send", ~pattern(size))
        await endpoint.recv(answer)
        assert np.array_equal(~answer, pattern(size))
    await endpoint.send(pattern(1))
    await endpoint.close()


def client(port: int) -> None:
    asyncio.run(asyncio.wait_for(call(port), 60))


async def serve() -> None:
    echoed = asyncio.Event()

    async def on_client(endpoint: Any) -> None:
        await echo(endpoint)
        echoed.set()

    listener = ucxx.create_listener(on_client)
    spawn = multiprocessing.get_context("spawn")
    other = spawn.Process(target=client, args=(listener.port,), daemon=True)
    other.start()
    await echoed.wait()
    await asyncio.to_thread(other.join, 30)
    listener.close()
    assert other.exitcode == 0


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(serve(), 60))
    print("all cases passed on 2 ranks")
