"""Finds the CUDA stream behind a framework's object."""

import operator
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from weft._errors import InvalidArgumentError

# A torch.cuda.Stream, whatever has __cuda_stream__, or a cudaStream_t as an integer.
Stream: TypeAlias = Any

_ANYWHERE = nullcontext()


def _of_protocol(stream: Any) -> Any:
    answer = stream.__cuda_stream__()
    if not isinstance(answer, tuple) or len(answer) != 2 or answer[0] != 0:
        raise InvalidArgumentError(f"__cuda_stream__ must give (0, handle), and gave {answer!r}")
    return answer[1]


def find_stream(stream: Stream) -> tuple[int, AbstractContextManager[Any]]:
    """Its handle, and the scope in which to use that: all GPUs' default streams have the same."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(stream, torch.cuda.Stream):
        handle = stream.cuda_stream
        return handle, _ANYWHERE if handle != 0 else torch.cuda.device(stream.device)
    handle = _of_protocol(stream) if hasattr(stream, "__cuda_stream__") else stream
    if isinstance(handle, bool) or not hasattr(handle, "__index__"):
        raise TypeError(
            "a stream is a torch.cuda.Stream, an object with __cuda_stream__ or an integer, and not"
            f" a '{type(handle).__name__}'"
        )
    handle = operator.index(handle)
    if not (0 <= handle <= 2 or 4096 <= handle < 2**64):  # Up to 2 they name default streams.
        raise InvalidArgumentError(f"{handle} is not the handle of a CUDA stream")
    return handle, _ANYWHERE
