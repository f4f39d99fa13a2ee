"""A full disk, a read-only one and a damaged database. The disks are real: a tmpfs in a mount namespace."""

import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from sidecar.store.schema import FILE_NAME
from tests.faults.traffic import RULES, A, B, answer, assert_it_works, break_a_loop, report, status
from tests.support.daemon import eventually, run_cli
from tests.support.programs import need


class Disk:
    def __init__(self, folder):
        folder.mkdir(parents=True)
        script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat'
        command = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", script, folder]
        self.folder, self.holder = folder, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.mounted = bool(self.holder.stdout.readline())
        self.launcher = [need("nsenter"), f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.filler = Path(f"/proc/{self.holder.pid}/root{folder}/filler")

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            self.filler.write_bytes(bytes(9 << 20))

    def remount(self, mode):
        subprocess.run([*self.launcher, "mount", "-o", f"remount,bind,{mode}", self.folder], check=True)


@pytest.fixture
def disk(tmp_path):
    """Lies where `serve` puts its first daemon's data."""
    made = Disk(tmp_path / "sidecar0/data")
    with made.holder:
        if not made.mounted:
            pytest.skip("this system does not allow a mount namespace")
        yield made


def with_state(sidecar):
    """Leaves a pin, an override and a running turn, whose decision it gives."""
    sidecar.call("PUT", "/v1/sessions/chosen/override", {"model": B})
    running = sidecar.call("POST", "/v1/turns", {"session": "running"})
    break_a_loop(sidecar, "pinned")
    return running


def assert_state_is_kept(sidecar, running):
    assert sidecar.call("GET", "/v1/sessions/chosen/override")["modelOverride"] == "b"
    assert "pinned" in [pin["session"] for pin in status(sidecar)["pins"]]
    assert report(sidecar, running, ok=True)["model"] == A


def says_it_cannot_write(sidecar):
    in_status, in_metrics = (
        bool(status(sidecar)["storeError"]),
        b"storage_error 1" in sidecar.send("GET", "/metrics")[1],
    )
    return in_status and in_metrics


def test_a_disk_that_fills_up_stops_nothing_and_is_caught_up_with(disk, serve):
    sidecar = serve(RULES, launcher=disk.launcher)
    running = with_state(sidecar)
    disk.fill()
    sidecar.call("POST", "/v1/events", [answer(f"s{number}", B) for number in range(2000)])
    assert says_it_cannot_write(sidecar)
    assert_it_works(sidecar)
    meanwhile = sidecar.incidents()

    disk.filler.unlink()
    eventually(lambda: not status(sidecar)["storeError"])
    sidecar.crash_and_restart()

    assert (sidecar.incidents(), len(meanwhile)) == (meanwhile, 2)
    assert_state_is_kept(sidecar, running)


@pytest.mark.parametrize("ending", ["stop", pytest.param("kill", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_start_on_a_failed_disk_goes_on_from_what_it_holds(disk, serve, fault, ending):
    sidecar = serve(RULES, launcher=disk.launcher)
    running = with_state(sidecar)
    getattr(sidecar, ending)()
    disk.fill() if fault == "full" else disk.remount("ro")

    sidecar.start()
    sidecar.call("POST", "/v1/events", [answer(f"s{number}", B) for number in range(2000)])
    assert says_it_cannot_write(sidecar)
    assert_state_is_kept(sidecar, running)
    assert_it_works(sidecar)

    disk.filler.unlink() if fault == "full" else disk.remount("rw")
    eventually(lambda: not status(sidecar)["storeError"])
    sidecar.crash_and_restart()
    assert len(sidecar.incidents()) == 2
    assert_state_is_kept(sidecar, running)


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


DAMAGE = {
    "header": lambda path: overwrite(path, 0, b"\xff" * 100),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "pages": lambda path: overwrite(path, 4096, b"\xff" * 40_000),
    "schema": lambda path: path.write_bytes(path.read_bytes().replace(b"saved REAL", b"sXved REAL")),
}


def assert_it_recovers(sidecar):
    sidecar.start()
    sidecar.call("POST", "/v1/events", [answer("pinned", B), answer("running", B)])
    sidecar.incidents()
    assert_it_works(sidecar)
    eventually(lambda: not status(sidecar)["storeError"])


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_database_is_set_aside_and_the_daemon_works(serve, kind):
    sidecar = serve(RULES)
    with_state(sidecar)
    sidecar.stop()
    DAMAGE[kind](sidecar.data / FILE_NAME)
    size = (sidecar.data / FILE_NAME).stat().st_size

    assert_it_recovers(sidecar)

    [aside] = sidecar.data.glob("*.damaged-*[0-9]")
    assert aside.stat().st_size >= size
    assert aside.name in sidecar.log


def test_damage_inside_rows_costs_those_rows_alone(serve):
    sidecar = serve(RULES)
    with_state(sidecar)
    sidecar.call("POST", "/v1/turns", {"session": "still running", "turn": "whole"})
    sidecar.stop()
    with closing(sqlite3.connect(sidecar.data / FILE_NAME)) as database:
        database.executescript("""
            UPDATE state SET value = x'c1' WHERE name != 'choices';
            UPDATE turns SET body = substr(body, 1, 20) WHERE turn != 'whole';
            UPDATE incidents SET body = substr(body, 1, 20);
            UPDATE events SET body = 7;
            UPDATE snapshots SET state = x'c1';
        """)

    assert_it_recovers(sidecar)

    assert sidecar.call("GET", "/v1/sessions/chosen/override")["modelOverride"] == "b"
    assert report(sidecar, {"turn": "whole", "attempt": 1}, ok=True)["action"] == "done"
    assert "damaged row" in sidecar.log


@pytest.mark.slow
def test_random_damage_never_keeps_the_daemon_from_working(serve):
    sidecar, chance = serve(RULES), random.Random(1)
    with_state(sidecar)
    sidecar.stop()
    path = sidecar.data / FILE_NAME
    whole = path.read_bytes()
    in_use = [offset for offset, byte in enumerate(whole) if byte and offset >= 100]
    for _ in range(30):
        path.write_bytes(whole)
        for offset in chance.sample(in_use, 3):
            overwrite(path, offset, chance.randbytes(chance.choice([1, 16, 512])))
        assert_it_recovers(sidecar)
        assert sidecar.stop() == 0


def test_a_database_of_a_newer_release_is_refused_untouched(tmp_path):
    path = tmp_path / FILE_NAME
    with closing(sqlite3.connect(path)) as newer:
        newer.execute("PRAGMA user_version = 1000")
    before = path.read_bytes()

    refused = run_cli("serve", "--listen", "127.0.0.1:0", "--data", tmp_path)

    assert (refused.returncode, "newer release" in refused.stderr, path.read_bytes()) == (2, True, before)
