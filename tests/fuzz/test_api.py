"""Schemathesis against a running daemon and its own OpenAPI document. It needs the `fuzz` extra."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.traffic import RULES, assert_it_works

CONFIG = """
[parameters]
"query.wait" = "1ms"  # a long poll would sit out its wait

[[operations]]
include-path = "/v1/turns/{turn}/outcome"
parameters = { "path.turn" = "TURN" }

# A request can fit the schema and still name no known turn, or a pin of more than a year.
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "404", "409", "422"]
"""


@pytest.mark.slow
def test_the_api_keeps_to_its_document(serve, tmp_path):
    pytest.importorskip("schemathesis")
    sidecar = serve(RULES)
    assert_it_works(sidecar)
    turn = sidecar.call("POST", "/v1/turns", {"session": "s"})["turn"]
    (tmp_path / "schemathesis.toml").write_text(CONFIG.replace("TURN", turn))
    flags = ["--checks=all", "--max-examples=25", "--seed=1", "--suppress-health-check=all", "--no-color"]

    done = subprocess.run(
        [sys.executable, "-m", "schemathesis.cli", "run", f"{sidecar.url}/openapi.json", *flags],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("hooks.py"))},
        capture_output=True,
        text=True,
    )

    print(done.stdout + done.stderr)
    assert done.returncode == 0
    assert_it_works(sidecar)
