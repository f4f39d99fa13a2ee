import pytest

from tests.support.daemon import Sidecar


@pytest.fixture
def serve(tmp_path):
    """Starts daemons for one test, and ends them after it."""
    started = []

    def start(rules=None, *args, **settings):
        started.append(Sidecar(tmp_path / f"sidecar{len(started)}", rules, *args, **settings))
        return started[-1].start()

    yield start
    for sidecar in started:
        sidecar.kill()
