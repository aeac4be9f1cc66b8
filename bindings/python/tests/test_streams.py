"""What `stream=` takes, on a CUDA driver or its stand-in. Its behaviour is tested in C++."""

import asyncio
import ctypes
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import weft

PATIENCE = 20


class Stream:
    def __init__(self, driver: ctypes.CDLL) -> None:
        self.driver, self.handle = driver, ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(self.handle), 1) == 0

    def __cuda_stream__(self) -> tuple[int, int | None]:
        return 0, self.handle.value

    def becomes_idle(self, seconds: float = PATIENCE) -> bool:
        deadline = time.monotonic() + seconds
        while self.driver.cuStreamQuery(self.handle) != 0:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True


@pytest.fixture
def stream() -> Iterator[Stream]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no CUDA driver, nor its stand-in")
    if driver.cuInit(0) != 0:
        pytest.skip("the CUDA driver finds no GPU")
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    yield Stream(driver)
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


@pytest.mark.parametrize("form", ["protocol", "integer", "numpy"])
def test_transfers_wait_in_a_stream(
    stream: Stream, a: weft.Agent, b: weft.Agent, form: str
) -> None:
    handle = stream.handle.value
    given = {"protocol": stream, "integer": handle, "numpy": np.uint64(handle or 0)}[form]
    source, target, back = (np.zeros(4096, np.uint8) for _ in range(3))
    b.register(target)
    b.add_peer(a.metadata())
    theirs = a.blocks(a.regions(a.add_peer(b.metadata())), 4096)

    transfers = [
        a.receive("b", b"go", stream=given),
        a.write(a.blocks(a.register(source)), theirs, notification=b"written", stream=given),
        a.read(a.blocks(a.register(back)), theirs, stream=given),
        a.send("b", b"read", stream=given),
    ]
    assert not stream.becomes_idle(0.05)
    source[:] = 7
    b.notify("a", b"go")
    assert stream.becomes_idle()
    assert [one.poll() for one in transfers] == [weft.State.DONE] * 4
    assert (back == 7).all() and b.notifications() == [("a", b"written"), ("a", b"read")]


def test_a_post_on_a_stream_can_be_awaited(stream: Stream, a: weft.Agent) -> None:
    async def main() -> None:
        send = a.make_send("a", b"first").post(stream=stream).post(b"second", stream=stream)
        await asyncio.wait_for(asyncio.ensure_future(send), PATIENCE)

    asyncio.run(main())
    assert a.notifications() == [("a", b"first"), ("a", b"second")]


def test_send_and_receive_need_no_stream(a: weft.Agent, b: weft.Agent) -> None:
    receive = a.receive(a.add_peer(b.metadata()), b"\xff")
    assert not receive.wait(0.01)
    assert b.send(b.add_peer(a.metadata()), b"\xff").wait(PATIENCE)
    assert receive.wait(PATIENCE) and a.notifications() == []
    receive.post()
    b.close()
    with pytest.raises(weft.DisconnectedError, match="agent 'b'"):
        receive.wait(PATIENCE)


class NewerProtocol:
    def __cuda_stream__(self) -> tuple[int, int]:
        return 1, 0


@pytest.mark.parametrize(
    ("given", "error", "text"),
    [
        ("default", TypeError, "not a 'str'"),
        (True, TypeError, "not a 'bool'"),
        (-1, weft.InvalidArgumentError, "not the handle"),
        (7, weft.InvalidArgumentError, "not the handle"),
        (2**64, weft.InvalidArgumentError, "not the handle"),
        (NewerProtocol(), weft.InvalidArgumentError, "must give"),
    ],
)
def test_what_is_no_stream(a: weft.Agent, given: Any, error: type[Exception], text: str) -> None:
    send = a.make_send("a", b"x")
    with pytest.raises(error, match=text):
        send.post(stream=given)
    assert send.poll() == weft.State.IDLE
