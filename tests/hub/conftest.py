import pytest
from mock_hub import MockHub
from pull_harness import Puller, check_caches


@pytest.fixture
def hub():
    hub = MockHub()
    yield hub
    hub.close()


@pytest.fixture
def user(tmp_path, hub):
    yield Puller(tmp_path.resolve(), hub)
    check_caches(tmp_path)
