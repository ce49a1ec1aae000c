"""Fixtures of the tests of the chart, the compose file, the dashboards and the alerts."""

import os
from collections.abc import Iterator

# Before gRPC is imported, as in tests/e2e.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import pytest
from containers import TINY_MODEL, Engine
from mock_hub import MockHub


@pytest.fixture
def hub() -> Iterator[MockHub]:
    """Has the tiny model."""
    hub = MockHub()
    hub.publish({file.name: file.read_bytes() for file in TINY_MODEL.iterdir()})
    yield hub
    hub.close()


@pytest.fixture
def engine(tmp_path) -> Iterator[Engine]:
    with Engine(tmp_path / "engine") as engine:
        yield engine
