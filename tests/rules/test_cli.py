"""`sidecar rules check`, `show` and `schema`."""

import json

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from sidecar.cli import main
from sidecar.rules.load import BUILTIN, load_rules, parse

MINE = """\
agents:
  defaults: {model: a/b, workspace: /srv}
  entries:
    "it's #1": {model: {fallbacks: []}, detectors: {toolLoop: {mode: off}}}
failover:
  maxAttempts: 5
errorClasses: {unknown: {then: stop}}
errorPatterns: [{class: auth, text: ['a\\d', "é\\t😀"], codes: ['12', 12]}]
notify: {targets: {ops: {type: slack, url: {env: URL}}}}
gateway: {port: 1}
$schema: ./rules.schema.json
"""


def rules(*args):
    return CliRunner().invoke(main, ["rules", *map(str, args)], catch_exceptions=False)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(rules("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_check_exits_1_with_the_file_and_the_key(write, tmp_path):
    assert rules("check", write(MINE)).exit_code == 0
    done = rules("check", write("failover: {maxWiat: 1s}"))
    assert (done.exit_code, "rules.yaml:1: failover.maxWiat" in done.stderr) == (1, True)
    assert rules("check", tmp_path / "gone").exit_code == 1


def test_show_names_the_file_of_each_value(write, tmp_path):
    write(MINE, "1.yaml")
    write('{\n"failover": {\n"maxWait": "3s"}}', "2.json")
    origins = {
        ".".join(map(str, setting["path"])): setting["origin"].removeprefix(f"{tmp_path}/")
        for setting in json.loads(rules("show", tmp_path, "--format", "json").stdout)
    }
    assert (origins["failover.maxAttempts"], origins["failover.maxWait"]) == ("1.yaml:6", "2.json:3")
    assert origins["agents.list.0.detectors.toolLoop.mode"] == "1.yaml:4"
    assert origins["agents.list.0.detectors.toolLoop.window"].startswith("built-in detectors.yaml:")
    assert origins["errorPatterns.1.class"].startswith("built-in errors.yaml:")


def test_what_show_prints_loads_as_the_same_rules(write):
    mine = write(MINE)
    changed = rules("show", mine, "--changed").stdout
    assert "built-in" not in changed
    assert load_rules([write(changed, "shown.yaml")]) == load_rules([mine])
    whole = yaml.safe_load(rules("show", mine).stdout)
    assert load_rules(over=whole).error_patterns[: len(whole["errorPatterns"])] == load_rules([mine]).error_patterns


def test_the_schema_takes_partial_files(validator, write):
    for path in [write(MINE), *BUILTIN.glob("*.yaml")]:
        assert list(validator.iter_errors(parse(path, path.read_text()).plain())) == []


@pytest.mark.parametrize(
    "wrong",
    [
        {"failover": {"maxAtempts": 3}},
        {"failover": {"maxWait": "soon"}},
        {"agents": {"list": [{"model": "a/b"}]}},
        {"agents": {"entries": {"x": {"model": {"fallbackPersistence": "forever"}}}}},
        {"notify": {"targets": {"x": {"type": "slack"}}}},
    ],
)
def test_the_schema_refuses_what_check_refuses(validator, write, wrong):
    assert not validator.is_valid(wrong)
    assert rules("check", write(wrong)).exit_code == 1
