import json

import pytest
from click.testing import CliRunner

from sidecar.cli import main

LIMITED = '{"provider": "acme", "status": 429, "headers": {"Retry-After": "2"}, "body": "Slow down"}'


def classify(*arguments, stdin=None):
    return CliRunner().invoke(main, ["classify", *map(str, arguments)], input=stdin)


def answers(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_answers_line_for_line():
    assert answers(classify(stdin=f'{LIMITED}\n{{"status": "401", "provider": null, "id": 7}}\n')) == [
        {"class": "rate_limit", "retryAfterMs": 2000},
        {"class": "auth", "retryAfterMs": None},
    ]


def test_reads_a_file_as_windows_saves_it(tmp_path):
    file = tmp_path / "errors.jsonl"
    file.write_text(f'{LIMITED}\n\n{{"body": "余额不足"}}', encoding="utf-8-sig", newline="\r\n")
    assert [answer["class"] for answer in answers(classify(file))] == ["rate_limit", "billing"]


def test_a_users_patterns_come_first(tmp_path):
    rules = tmp_path / "mine.yaml"
    rules.write_text("errorPatterns:\n  - {class: overloaded, providers: [acme], text: slow down}\n")
    assert answers(classify("--rules", rules, stdin=LIMITED)) == [{"class": "overloaded", "retryAfterMs": 2000}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{oops", "not one JSON object"),
        ("[1]", "Expected `object`"),
        ('{"status": "teapot"}', "status"),
        ('{"error": "Slow down"}', "none of status, headers and body"),
        ("[" * 100_000, "nested too deeply"),
        ("x" * 5_000_000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named_and_earlier_answers_are_kept(line, cause):
    result = classify(stdin=f"{LIMITED}\n{line}\n")
    assert result.exit_code == 2
    assert "line 2" in result.stderr
    assert cause in result.stderr
    assert json.loads(result.stdout)["class"] == "rate_limit"


def test_another_encoding_is_refused():
    result = classify(stdin=LIMITED.encode("utf-16"))
    assert (result.exit_code, "not UTF-8" in result.stderr) == (2, True)
