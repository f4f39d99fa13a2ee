"""The fuzz targets without atheris: the cases that it has found, and seeds with awkward values swapped in."""

import random
import re
from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

VALUE = re.compile(rb'"[^"\n]*"(?!:)|\b\d[\d.]*|(?<==)\S+|(?<=: )\S+')
AWKWARD = [
    *(b"null", b"true", b"[]", b"{}", b'[{"a":[]}]', b'""', b'"/"', b'"\\ud800"', b'"\\u0000"', b"\xff", "²".encode()),
    *(b"0", b"-1", b"1e308", b"1e999", b".nan", b'"NaN"', b"9" * 25, b"9" * 5000, b'"%s"' % (b"9" * 25)),
    *(b'"0001-01-01T00:00:00+23:00"', b'"9999-12-31T23:59:59-23:00"', b"999999999d", b"[" * 2000),
]


@pytest.mark.parametrize("case", sorted(Path(__file__).parent.glob("cases/*")), ids=lambda case: case.name)
def test_an_input_that_once_broke_a_parser(case):
    TARGETS[case.name.partition("-")[0]].run(case.read_bytes())


@pytest.mark.parametrize("rounds", [60, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TARGETS)
def test_an_awkward_value_anywhere_is_read_or_refused(name, rounds):
    target, chance = TARGETS[name], random.Random(rounds)
    seeds = [(seed, values) for seed in target.seeds() if (values := VALUE.findall(seed))]
    for _ in range(rounds):
        seed, values = chance.choice(seeds)
        old, new = chance.choice(values), chance.choice(AWKWARD)
        try:
            target.run(VALUE.sub(lambda value, old=old, new=new: new if value[0] == old else value[0], seed))
        except Exception as error:
            error.add_note(f"with {new[:40]!r} in place of {old[:80]!r}")
            raise
