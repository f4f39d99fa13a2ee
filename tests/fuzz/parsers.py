"""Fuzzes one parser with atheris. An input that breaks it is saved in tests/fuzz/cases, where pytest replays it.

python -m tests.fuzz.parsers TARGET [libFuzzer's flags, such as -max_total_time=600]
"""

import sys
import tempfile
from pathlib import Path

import atheris

CASES = Path(__file__).with_name("cases")
AWKWARD = ["null", "true", "[]", "{}", "-1", "1e999", "nan", "9" * 25, "0001-01-01", "9999-12-31", "\\ud800", "\\u0000"]


def main(name, *flags):
    with atheris.instrument_imports(include=["sidecar"]):
        from tests.fuzz.targets import TARGETS
    if name not in TARGETS:
        sys.exit(f"name one of: {', '.join(TARGETS)}")
    CASES.mkdir(exist_ok=True)
    # libFuzzer ends the process without Python's clean-up, so the corpus has one place, where later runs find it.
    corpus = Path(tempfile.gettempdir(), "failover-sidecar-fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = corpus.with_suffix(".dict")
    words.write_text("".join('"{}"\n'.format(word.replace("\\", "\\\\")) for word in AWKWARD))
    settings = ["-max_total_time=60", "-timeout=20", "-rss_limit_mb=512", f"-artifact_prefix={CASES}/{name}-"]
    atheris.Setup([sys.argv[0], *settings, f"-dict={words}", *flags, str(corpus)], TARGETS[name].run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:] or [""])
