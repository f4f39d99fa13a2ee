import gzip
import json
import time

import pytest

from sidecar.store.schema import FILE_NAME, MIGRATIONS
from tests.faults.traffic import assert_it_works, recovery, stored
from tests.store.release import RELEASES, answers, chat_that_is_down
from tests.support.clock import Clock
from tests.support.daemon import Sidecar


def as_far_as(old, new):
    """A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(value, new[key]) for key, value in old.items() if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_released_database_opens_whole_and_its_work_goes_on(version, tmp_path):
    release = RELEASES / str(version)
    said = json.loads((release / "said.json").read_text())
    clock = Clock(tmp_path / "clock")
    clock.step(round(said["time"] - time.time()) + 1)
    sidecar = Sidecar(tmp_path, said["rules"], env=clock.env | chat_that_is_down())
    sidecar.data.mkdir()
    (sidecar.data / FILE_NAME).write_bytes(gzip.decompress((release / f"{FILE_NAME}.gz").read_bytes()))
    events = stored(sidecar, "SELECT count(*) FROM events")
    try:
        sidecar.start()
        assert as_far_as(said["answers"], answers(sidecar)) == said["answers"]
        assert stored(sidecar, "SELECT count(*) FROM events") == events
        assert sidecar.call("POST", "/v1/turns/running/outcome", {"attempt": 1, "ok": True})["action"] == "done"
        sidecar.call("POST", "/v1/events", recovery("looping"))
        assert [old["state"] for old in sidecar.incidents() if old["session"] == "looping"] == ["broken"]
        assert_it_works(sidecar)
        assert "damaged" not in sidecar.log
    finally:
        sidecar.kill()
