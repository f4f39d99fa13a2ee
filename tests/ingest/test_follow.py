import asyncio
from random import Random

import pytest

from sidecar.ingest import follow
from sidecar.ingest.follow import Follower, cursor_table


class Watch:
    """A log, its writer, and a follower that moves only when told to."""

    def __init__(self, folder):
        self.path, self.cursors, self.lines = folder / "gateway.log", cursor_table(), []
        self.follower = Follower(self.path, self.cursors, self._consume)

    def write(self, text):
        with self.path.open("a") as file:
            file.write(text)

    async def read(self):
        while await self.follower.step():
            pass
        lines, self.lines = self.lines, []
        return lines

    def restart(self):
        self.follower.close()
        self.follower = Follower(self.path, self.cursors, self._consume)

    async def _consume(self, chunk):
        self.lines += chunk.lines.decode().splitlines()


@pytest.fixture
def watch(tmp_path):
    watch = Watch(tmp_path)
    yield watch
    watch.follower.close()


async def test_it_waits_for_the_file_and_for_the_end_of_a_line(watch):
    assert await watch.read() == []
    assert "No such file" in watch.follower.problem
    watch.write("one\ntw")
    assert await watch.read() == ["one"]
    assert watch.follower.problem is None
    watch.write("o\n")
    assert await watch.read() == ["two"]


def rename(watch):
    watch.path.rename(watch.path.with_suffix(".old"))


@pytest.mark.parametrize("restart", [False, True])
async def test_the_old_files_last_lines_come_before_the_new_one(watch, restart):
    watch.write("one\n")
    assert await watch.read() == ["one"]
    if restart:
        watch.restart()
    watch.write("two\nno newline")
    rename(watch)
    watch.write("three\n")
    assert await watch.read() == ["two", "no newline", "three"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("new", ["b", "longer than before"])
async def test_an_emptied_file_is_read_from_its_start(watch, new, delete, restart):
    watch.write("first\n")
    await watch.read()
    if restart:
        watch.restart()
    if delete:
        watch.path.unlink()
    watch.path.write_text(f"{new}\n")
    assert await watch.read() == [new]


async def test_a_long_backlog_and_an_endless_line_are_skipped(watch, monkeypatch):
    monkeypatch.setattr(follow, "MAX_BACKLOG", 9)
    watch.write("too old\nrecent\n")
    assert await watch.read() == ["recent"]
    watch.write("x" * (2 * follow.MAX_LINE + 5) + "\nafter\n" + "y" * 100_000 + "\n")
    assert await watch.read() == ["after", "y" * 100_000]


async def test_a_folder_is_no_log(watch):
    watch.path.mkdir()
    assert await watch.read() == []
    assert "not a regular file" in watch.follower.problem


async def test_a_failing_consumer_does_not_end_the_watch(tmp_path):
    path, chunks = tmp_path / "log", asyncio.Queue()

    async def consume(chunk):
        chunks.put_nowait(chunk.lines)
        raise RuntimeError

    task = asyncio.create_task(Follower(path, cursor_table(), consume).run())
    for line in (b"one\n", b"two\n"):
        with path.open("ab") as file:
            file.write(line)
        assert await asyncio.wait_for(chunks.get(), 30) == line
    task.cancel()


@pytest.mark.parametrize("seed", range(12))
async def test_every_line_comes_once_whatever_happens_between_reads(watch, seed):
    random, written, seen = Random(seed), [], []
    for number in range(40):
        line = f"{number} {'x' * random.choice([0, 300, 40_000])}"
        cut = random.randrange(len(line))
        written.append(line)
        watch.write(line[:cut])
        if random.random() < 0.5:
            seen += await watch.read()
        watch.write(f"{line[cut:]}\n")
        seen += await watch.read()
        if random.random() < 0.3:
            watch.restart()
        if random.random() < 0.3:
            random.choice([rename, lambda watch: watch.path.write_text("")])(watch)
    assert seen == written
