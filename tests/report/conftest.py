import time

import pytest
from click.testing import CliRunner

from sidecar.cli import main


@pytest.fixture
def sidecar(tmp_path, monkeypatch):
    """Runs a command in this process, in UTC and 80 columns, and gives what it printed."""

    def run(*args, exits=0, columns=80, stdin=None):
        env = {"COLUMNS": str(columns), "SIDECAR_DATA": str(tmp_path / "data"), "SIDECAR_URL": None}
        done = CliRunner().invoke(main, list(map(str, args)), input=stdin, env=env, catch_exceptions=False)
        assert done.exit_code == exits, done.output
        return done.output

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield run
    time.tzset()


@pytest.fixture
def night_log(tmp_path):
    from tests.support.nights import twelve_hour_log

    (tmp_path / "night.log").write_text(twelve_hour_log())
    return tmp_path / "night.log"


@pytest.fixture
def save(tmp_path):
    return lambda night: night.save(tmp_path / "events.jsonl")
