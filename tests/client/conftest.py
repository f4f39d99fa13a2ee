import pytest

from sidecar.client import Sidecar
from tests.client.providers import Provider, serving

# The engine's jittered pause before a retry is cut to `maxWait`.
QUICK = {"failover": {"maxWait": "50ms"}}


@pytest.fixture
def provider():
    server = Provider()
    with serving(server) as server.url:
        yield server


@pytest.fixture
def sidecar():
    return Sidecar(daemon=False, rules=QUICK)
