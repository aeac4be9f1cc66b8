"""Sends PyTorch tensors to another process. Arguments: libucp's path, and the link to expect.

Weft connects before torch is imported, as it does in a program that calls MPI_Init first.
"""

import collections
import ctypes
import multiprocessing
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p
from multiprocessing.connection import Connection
from typing import Any

from counters import operations_started

IN_PROGRESS = 1
SEGMENT_SIZE = 8192
# The largest spans several of an expandable segment's 20 MiB handles.
LENGTHS = (1, 1000, 300_001, 30_000_001)
ATTRIBUTE_IS_LEGACY_IPC_CAPABLE = 10
ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(complaint)


def structure(*words: int) -> Any:
    """Parameters that begin with these words. UCP ignores whatever their mask leaves out."""
    return (c_uint64 * 64)(*words)


class Link:
    """A worker, and its endpoint to the other process."""

    def __init__(self, library: str, pipe: Connection) -> None:
        self.ucp = ctypes.CDLL(library)
        self.ucp.ucp_tag_send_nbx.restype = self.ucp.ucp_tag_recv_nbx.restype = ctypes.c_ssize_t
        self.ucp.ucp_request_check_status.restype = ctypes.c_int8
        context, self.worker, self.ep, address = c_void_p(), c_void_p(), c_void_p(), c_void_p()
        length = c_size_t()
        self.call("ucp_init_version", 1, 22, structure(1, 1), None, byref(context))
        self.call("ucp_worker_create", context, structure(), byref(self.worker))
        self.call("ucp_worker_get_address", self.worker, byref(address), byref(length))
        pipe.send(ctypes.string_at(address, length.value))
        peer = ctypes.create_string_buffer(pipe.recv())
        self.call(
            "ucp_ep_create", self.worker, structure(1, ctypes.addressof(peer)), byref(self.ep)
        )

    def call(self, name: str, *arguments: Any) -> None:
        status = ctypes.c_int8(getattr(self.ucp, name)(*arguments)).value
        require(status == 0, f"{name} returned {status}")

    def wait(self, result: int) -> None:
        status = result
        if result > 0:
            while (status := self.ucp.ucp_request_check_status(c_void_p(result))) == IN_PROGRESS:
                self.ucp.ucp_worker_progress(self.worker)
            self.ucp.ucp_request_free(c_void_p(result))
        require(status == 0, f"a transfer ended with {status}")

    def send(self, tensor: Any) -> None:
        data = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
        self.wait(self.ucp.ucp_tag_send_nbx(self.ep, *data, c_uint64(0), structure()))

    def receive(self, tensor: Any) -> None:
        data = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
        any_tag = c_uint64(0), c_uint64(0)
        self.wait(self.ucp.ucp_tag_recv_nbx(self.worker, *data, *any_tag, structure()))


def attribute(tensor: Any, which: int) -> int:
    value = c_uint64()
    driver = ctypes.CDLL("libcuda.so.1")
    result = driver.cuPointerGetAttribute(byref(value), which, c_uint64(tensor.data_ptr()))
    require(result == 0, f"cuPointerGetAttribute({which}) returned {result}")
    return value.value


def promised_path(tensor: Any, to_device: bool, link: str) -> tuple[str, str]:
    is_plain = attribute(tensor, ATTRIBUTE_IS_LEGACY_IPC_CAPABLE) != 0
    is_expandable = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    require(is_plain != is_expandable, "PyTorch did not use the allocator that was asked for")
    if tensor.nbytes <= SEGMENT_SIZE:
        return link, "eager"
    # Older releases of PyTorch make their segments unexportable.
    if to_device and (is_plain or attribute(tensor, ATTRIBUTE_ALLOWED_HANDLE_TYPES) != 0):
        return "cuda_ipc", "rndv/get/zcopy"
    return link, "rndv/send/ppln"


def run(is_sender: bool, library: str, transport: str, pipe: Connection) -> None:
    link = Link(library, pipe)
    import torch

    promised: collections.Counter[tuple[str, str]] = collections.Counter()
    for seed, device in enumerate(("cuda", "cpu", "cuda")):
        for length in LENGTHS:
            # The slice leaves it off the start of its block.
            expected = (torch.arange(length + 1, dtype=torch.int32, device="cuda") * 7 + seed)[1:]
            if is_sender:
                torch.cuda.synchronize()
                promised[promised_path(expected, device == "cuda", transport)] += 1
                link.send(expected)
            else:
                found = torch.zeros(length, dtype=torch.int32, device=device)
                torch.cuda.synchronize()
                link.receive(found)
                require(
                    torch.equal(found.cuda(), expected), f"{length} values came to {device} wrong"
                )
                del found
            del expected
        torch.cuda.empty_cache()  # The next round finds other memory at the same addresses.

    counted = +operations_started(link.ucp)
    require(counted == promised, f"Weft counted {counted}, not {promised}")
    for (over, protocol), count in counted.items():
        print(f"sent {count} tensors by {protocol} over {over}")
    pipe.send("done")
    pipe.recv()


def main(library: str, transport: str) -> None:
    spawner = multiprocessing.get_context("spawn")
    here, there = spawner.Pipe()
    receiver = spawner.Process(target=run, args=(False, library, transport, there), daemon=True)
    receiver.start()
    there.close()
    run(True, library, transport, here)
    receiver.join()
    require(receiver.exitcode == 0, "the receiver failed")
    print("all cases passed on 2 ranks")


if __name__ == "__main__":
    main(*sys.argv[1:])
