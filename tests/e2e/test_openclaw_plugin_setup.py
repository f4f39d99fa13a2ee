"""`sidecar openclaw install` with each version's own validator. No gateway is started."""

import json
import os

import pytest

from tests.e2e.rig import V3_28, V4_29, V9_6, install
from tests.support.daemon import run_cli
from tests.support.programs import free_port

pytestmark = pytest.mark.gateway


def install_in(folder, version, model, included=False):
    """Gives the result and the config as it was."""
    programs = install.openclaw(version).parent / ".bin"
    (folder / "plugins.json5").write_text("{ slots: { memory: 'none' } }")
    config = {
        "gateway": {"mode": "local", "port": free_port()},
        "agents": {"defaults": {"model": model}},
        **({"plugins": {"$include": "./plugins.json5"}} if included else {}),
    }
    (folder / "openclaw.json").write_text(text := f"// mine\n{json.dumps(config, indent=2)}")
    env = {"PATH": f"{programs}{os.pathsep}{install.search_path()}", "HOME": str(folder), "TMPDIR": str(folder)}
    options = ["--url", f"127.0.0.1:{free_port()}", "--data", folder / "data", "--yes"]
    return run_cli("openclaw", "install", folder, *options, env=env, timeout=400), text


@pytest.mark.parametrize(
    ("version", "included"), [pytest.param(V3_28, False, marks=pytest.mark.quick), (V4_29, True), (V9_6, False)]
)
def test_the_validator_accepts_the_result(tmp_path, version, included):
    result, _ = install_in(tmp_path, version, {"primary": "a/big"}, included)
    assert f"OpenClaw {version}, going by" in result.stdout
    assert "validator accepts" in result.stdout, result.stderr
    assert (tmp_path / "openclaw.json").read_text().startswith("// mine\n")


@pytest.mark.parametrize("version", [V3_28, V9_6])
def test_a_result_that_the_validator_refuses_changes_nothing(tmp_path, version):
    result, before = install_in(tmp_path, version, {"primary": "a/big", "fallbackPersistence": "turn"})
    assert (result.returncode, "agents.defaults.model" in result.stderr) == (2, True), result
    assert ((tmp_path / "openclaw.json").read_text(), (tmp_path / "extensions").exists()) == (before, False)
