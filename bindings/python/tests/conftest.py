from collections.abc import Iterator
from pathlib import Path

import pytest

import weft


@pytest.fixture(autouse=True)
def own_secret_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def a() -> Iterator[weft.Agent]:
    with weft.Agent("a") as agent:
        yield agent


@pytest.fixture
def b() -> Iterator[weft.Agent]:
    with weft.Agent("b") as agent:
        yield agent
