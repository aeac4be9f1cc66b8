"""A prefill server sends each layer's KV cache while it computes the next. It needs an NVIDIA GPU.

Both processes only fill their streams, and wait once, at the end.
"""

import multiprocessing

import torch

import weft

LAYERS, TOKENS, WIDTH = 16, 2048, 4096


class Model:
    def __init__(self) -> None:
        torch.manual_seed(1)
        self.weights = torch.randn(LAYERS, WIDTH, WIDTH, device="cuda") / WIDTH**0.5
        self.state = torch.randn(TOKENS, WIDTH, device="cuda")

    def compute(self, layer: int) -> torch.Tensor:
        self.state = torch.tanh(self.state @ self.weights[layer])
        return self.state


def make_cache() -> torch.Tensor:
    cache = torch.zeros(LAYERS, TOKENS, WIDTH, device="cuda")
    torch.cuda.synchronize()
    return cache


def prefill(port: int) -> None:
    model, cache, sending = Model(), make_cache(), torch.cuda.Stream()
    with weft.Agent("prefill") as agent:
        ours = agent.blocks(agent.register(cache), cache[0].nbytes)
        peer = agent.connect("127.0.0.1", port)
        theirs = agent.blocks(agent.regions(peer), cache[0].nbytes)
        agent.notify(peer, b"ready")
        assert agent.receive(peer, b"prompt").wait(timeout=60)
        writes = []
        for layer in range(LAYERS):
            cache[layer] = model.compute(layer)
            # The write gets a stream of its own, so that the next layer does not wait for it.
            sending.wait_stream(torch.cuda.current_stream())
            name = b"layer %d" % layer
            writes.append(
                agent.write(ours[[layer]], theirs[[layer]], notification=name, stream=sending)
            )
        assert all(write.wait(timeout=60) for write in writes)


def decode() -> None:
    model, cache, stream = Model(), make_cache(), torch.cuda.current_stream()
    expected = [model.compute(layer) for layer in range(LAYERS)]
    with weft.Agent("decode") as agent:
        agent.register(cache)
        port = agent.listen("127.0.0.1")
        other = multiprocessing.get_context("spawn").Process(target=prefill, args=(port,))
        other.start()
        ((peer, _),) = agent.notifications(timeout=60)
        agent.notify(peer, b"prompt")
        receives, errors = [], []
        for layer in range(LAYERS):
            receives.append(agent.receive(peer, b"layer %d" % layer, stream=stream))
            errors.append((cache[layer] - expected[layer]).abs().max())  # Once it is here.
        # A failure lets the stream go on too, so ask before believing what it has computed.
        assert all(receive.wait(timeout=60) for receive in receives)
        other.join()
    assert torch.stack(errors).max() < 1e-3 and other.exitcode == 0
    print(f"decode has all {LAYERS} layers")


if __name__ == "__main__":
    decode()
