from collections.abc import Iterator

import pytest

import weft


@pytest.fixture
def a() -> Iterator[weft.Agent]:
    with weft.Agent("a") as agent:
        yield agent


@pytest.fixture
def b() -> Iterator[weft.Agent]:
    with weft.Agent("b") as agent:
        yield agent
