"""A prefill server hands a prompt's KV cache to a decode server. Usage: [DEVICE], such as cuda."""

import multiprocessing
import sys
from typing import Any

import numpy as np

import weft

LAYERS, PAGES, PAGE = 4, 256, 4096  # A page has this many 16-bit values.


def make_cache(values: np.ndarray, device: str | None) -> Any:
    """A NumPy array, or a PyTorch tensor on the device."""
    if device is None:
        return values
    import torch

    return torch.from_numpy(values).to(device)


def in_every_layer(pages: np.ndarray) -> np.ndarray:
    return (np.arange(LAYERS)[:, None] * PAGES + pages).ravel()


def computed() -> np.ndarray:
    return np.random.default_rng(1).integers(1, 30000, (LAYERS, PAGES, PAGE), np.int16)


def prefill(port: int, device: str | None) -> None:
    with weft.Agent("prefill") as agent:
        agent.register(make_cache(computed(), device), label="kv")
        decode = agent.connect("127.0.0.1", port)
        agent.notify(decode, bytes([200, 3, 77, 41]))  # The pages that hold the prompt.
        assert agent.notifications(timeout=60) == [(decode, b"taken")]  # Now they can be reused.


def decode(device: str | None) -> None:
    cache = make_cache(np.zeros((LAYERS, PAGES, PAGE), np.int16), device)
    with weft.Agent("decode") as agent:
        ours = agent.blocks(agent.register(cache), 2 * PAGE)
        port = agent.listen("127.0.0.1")
        other = multiprocessing.get_context("spawn").Process(target=prefill, args=(port, device))
        other.start()
        ((peer, message),) = agent.notifications(timeout=60)
        theirs = agent.blocks(agent.regions(peer), 2 * PAGE)
        used, free = np.frombuffer(message, np.uint8), np.array([9, 130, 5, 64])
        local, remote = ours[in_every_layer(free)], theirs[in_every_layer(used)]
        transfer = agent.read(local, remote, notification=b"taken")
        assert transfer.wait(timeout=60)
        other.join()
    assert cache[:, free].tolist() == computed()[:, used].tolist() and other.exitcode == 0
    print(f"decode has the prompt's {transfer.nbytes} bytes")


if __name__ == "__main__":
    decode(sys.argv[1] if len(sys.argv) > 1 else None)
