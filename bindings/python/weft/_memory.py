"""Finds the bytes behind an array, a tensor or a buffer."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from weft import _native
from weft._errors import InvalidArgumentError, UnsupportedError
from weft._native import Kind

# DLPack's device types: the host; CUDA, ROCm, CUDA managed and oneAPI; and pinned host memory.
_DLPACK_KINDS = {1: Kind.DRAM} | dict.fromkeys((2, 10, 13, 14), Kind.VRAM)
_DLPACK_KINDS |= dict.fromkeys((3, 11), Kind.DRAM)


class Memory(NamedTuple):
    owner: object  # While this lives, the bytes stay where they are.
    address: int
    length: int
    kind: Kind
    device: int
    read_only: bool


def _length(shape: Sequence[int], strides: Sequence[int] | None, item_size: int) -> int:
    """Strides are in bytes. The axes may be in any order, but must leave no gaps."""
    length = math.prod(shape) * item_size
    step = item_size
    for stride, size in sorted(zip(strides or (), shape)):
        if size > 1 and stride != step and length != 0:
            raise InvalidArgumentError(
                "the array is not one run of bytes; register the array that it is a view of"
            )
        step *= size
    return length


def _of_tensor(tensor: Any) -> Memory:
    """PyTorch's exports refuse tensors that need gradients, or that are on another GPU."""
    if tensor.device.type not in ("cpu", "cuda", "xpu"):
        raise UnsupportedError(f"cannot register a tensor on the device '{tensor.device}'")
    size = tensor.element_size()
    return Memory(
        (tensor, tensor.untyped_storage()),
        tensor.data_ptr(),
        _length(tensor.shape, [stride * size for stride in tensor.stride()], size),
        Kind.DRAM if tensor.device.type == "cpu" else Kind.VRAM,
        tensor.device.index or 0,
        False,
    )


def _of_interface(array: object, interface: dict[str, Any], kind: Kind) -> Memory:
    address, read_only = interface["data"]
    item_size = int(interface["typestr"][2:].partition("[")[0])
    length = _length(interface["shape"], interface.get("strides"), item_size)
    return Memory(array, address, length, kind, 0, read_only)


def _of_buffer(view: memoryview) -> Memory:
    if "O" in "".join(view.format.split(":")[::2]):  # The names of fields are between colons.
        raise InvalidArgumentError("cannot register an array of Python objects")
    length = _length(view.shape or (), view.strides, view.itemsize)
    return Memory(view, _native.buffer_address(view), length, Kind.DRAM, 0, view.readonly)


def _of_dlpack(producer: object) -> Memory:
    owner, address, shape, strides, size, kind, device, read_only = _native.import_dlpack(producer)
    if kind not in _DLPACK_KINDS:
        raise UnsupportedError(f"cannot register memory of DLPack's device type {kind}")
    length = _length(shape, [stride * size for stride in strides], size)
    return Memory(owner, address, length, _DLPACK_KINDS[kind], device, read_only)


def find_memory(data: Any) -> Memory:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return _of_tensor(data)
    try:
        view = memoryview(data)
    except (TypeError, ValueError, BufferError):
        pass
    else:
        return _of_buffer(view)
    if hasattr(data, "__array_interface__"):  # NumPy has no buffer for bfloat16 or for dates.
        return _of_interface(data, data.__array_interface__, Kind.DRAM)
    if hasattr(data, "__dlpack__"):
        return _of_dlpack(data)
    if hasattr(data, "__cuda_array_interface__"):
        return _of_interface(data, data.__cuda_array_interface__, Kind.VRAM)
    raise TypeError(
        f"cannot register a '{type(data).__name__}': it has neither the buffer protocol, DLPack"
        " nor __cuda_array_interface__"
    )
