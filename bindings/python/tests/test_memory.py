"""What can be registered, and for how long it is kept."""

import array
import ctypes
import gc
import mmap
import os
import pathlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest

import weft

PATIENCE = 20


class OnlyDLPack:
    def __init__(self, data: Any) -> None:
        self.data = data

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()


def contents(agent: weft.Agent, region: weft.Region) -> bytes:
    copy = bytearray(region.length)
    with agent.register(copy) as landing:
        assert agent.read(agent.blocks(landing), agent.blocks(region)).wait(PATIENCE)
    return bytes(copy)


def store(agent: weft.Agent, region: weft.Region, data: bytes) -> None:
    with agent.register(data) as source:
        assert agent.write(agent.blocks(source), agent.blocks(region)).wait(PATIENCE)


NUMBERS = np.arange(1, 25, dtype=np.int64)


@pytest.mark.parametrize(
    "data",
    [
        NUMBERS,
        NUMBERS.reshape(2, 3, 4).transpose(1, 2, 0),
        NUMBERS.view("datetime64[s]"),
        NUMBERS.view([("One", "i4"), ("Other", "f4")]),
        NUMBERS.reshape(1, 24)[::5],
        OnlyDLPack(NUMBERS.reshape(4, 6).T),
        OnlyDLPack(np.concatenate([NUMBERS, NUMBERS])[24:]),
        bytearray(NUMBERS.tobytes()),
        array.array("q", NUMBERS),
        (ctypes.c_int64 * 24)(*NUMBERS),
    ],
    ids=lambda data: type(data).__name__,
)
def test_takes_dense_memory(a: weft.Agent, data: Any) -> None:
    region = a.register(data, label="é")
    assert (region.kind, region.read_only, region.label) == (weft.Kind.DRAM, False, "é")
    assert contents(a, region) == NUMBERS.tobytes()


def test_writes_in_place(a: weft.Agent) -> None:
    plain, exported, mapped = np.zeros(4, np.uint8), np.zeros(4, np.uint8), mmap.mmap(-1, 4)
    for data in (plain, OnlyDLPack(exported), mapped):
        store(a, a.register(data), b"weft")
    assert bytes(plain) == bytes(exported) == mapped[:] == b"weft"


@pytest.mark.parametrize("wrap", [bytes, np.asarray, OnlyDLPack])
def test_never_writes_what_is_read_only(a: weft.Agent, wrap: Any) -> None:
    region = a.register(wrap(np.frombuffer(b"keep", np.uint8)))
    with pytest.raises(PermissionError, match="read-only"):
        store(a, region, b"lose")
    assert contents(a, region) == b"keep"


@pytest.mark.parametrize(
    ("data", "error", "text"),
    [
        (NUMBERS[::2], ValueError, "one run of bytes"),
        (NUMBERS[::-1], ValueError, "one run of bytes"),
        (np.broadcast_to(NUMBERS, (2, 24)), ValueError, "one run of bytes"),
        (OnlyDLPack(NUMBERS.reshape(4, 6)[:, :3]), ValueError, "one run of bytes"),
        (np.array([None]), ValueError, "Python objects"),
        (np.zeros((0, 3)), ValueError, "empty"),
        ([1, 2], TypeError, "'list'"),
    ],
)
def test_refuses_other_memory(a: weft.Agent, data: Any, error: type[Exception], text: str) -> None:
    with pytest.raises(error, match=text):
        a.register(data)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
@pytest.mark.parametrize("end", ["deregister", "close", "drop"])
def test_keeps_memory_alive_while_it_is_registered(wrap: Any, end: str) -> None:
    agent, data = weft.Agent("a"), NUMBERS.copy()
    alive, region = weakref.ref(data), agent.register(wrap(data))
    del data
    gc.collect()
    assert alive() is not None
    if end == "deregister":
        region.deregister()
    elif end == "close":
        agent.close()
    else:
        del agent
    assert alive() is None and not region.is_registered


def test_region_lasts_without_its_handle_and_pins_a_bytearray(a: weft.Agent) -> None:
    data = bytearray(8)
    a.register(data, label="kept")
    gc.collect()
    assert [region.label for region in a.regions("a")] == ["kept"]
    with pytest.raises(BufferError):
        data.append(0)


def test_allocated_memory_has_a_view_that_outlives_it(a: weft.Agent) -> None:
    region, view = a.allocate(4)
    store(a, region, b"weft")
    assert view == b"weft"
    a.close()
    view[0] = 7
    assert view[0] == 7


def test_files_by_path_and_by_descriptor(a: weft.Agent, tmp_path: pathlib.Path) -> None:
    path = tmp_path / os.fsdecode(b"caf\xe9")
    with pytest.raises(weft.NotFoundError, match="caf"):
        a.register_file(path)
    store(a, a.register_file(path, offset=2, length=4, create=True), b"weft")
    assert path.read_bytes() == b"\0\0weft"
    with open(path, "rb") as file:
        region = a.register_file(file.fileno(), length=6)
    assert region.read_only and contents(a, region) == b"\0\0weft"
    with pytest.raises(weft.TransferError):
        contents(a, a.register_file(path, length=7))
    with pytest.raises(ValueError, match="a size and a count"):
        a.blocks(a.register_file(path), 4096)


@pytest.fixture
def device_pointer() -> Iterator[int]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        pytest.skip("there is no CUDA driver, nor its stand-in")
    context, pointer = ctypes.c_void_p(), ctypes.c_uint64()
    if driver.cuInit(0) != 0:
        pytest.skip("the CUDA driver finds no GPU")
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(4096)) == 0
    yield pointer.value
    assert driver.cuMemFree_v2(pointer) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def test_cuda_array_interface(device_pointer: int) -> None:
    class Array:
        __cuda_array_interface__ = {
            "version": 3,
            "shape": (4, 6),
            "typestr": "<i8",
            "data": (device_pointer + 8, False),
        }

    with weft.Agent("a") as agent:
        region = agent.register(Array())
        assert (region.kind, region.address) == (weft.Kind.VRAM, device_pointer + 8)
        store(agent, region, NUMBERS.tobytes())
        assert contents(agent, region) == NUMBERS.tobytes()


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack], ids=["tensor", "dlpack"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pytorch(a: weft.Agent, device: str, wrap: Any) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    tensor = torch.zeros(3, 4, 6, dtype=torch.bfloat16, device=device)
    assert tensor.sum().item() == 0  # This also waits for the GPU.
    region = a.register(wrap(tensor[1].T))
    assert region.kind == (weft.Kind.VRAM if device == "cuda" else weft.Kind.DRAM)
    store(a, region, b"\x80\x3f" * 24)
    assert tensor.sum(dim=(1, 2)).tolist() == [0, 24, 0]
    assert a.register(torch.ones(2, device=device, requires_grad=True)).length == 8
