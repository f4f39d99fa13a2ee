"""Draws the state diagram from the transitions that the real engine makes. Run it to renew docs/engine.md."""

import re
from collections import defaultdict
from pathlib import Path

from tests.engine.checker.explore import SMALL, explored

PAGE = Path(__file__).parents[3] / "docs/engine.md"
BLOCK = re.compile(r"(?<=```mermaid\n).*?(?=```)", re.S)
CAUSES = {
    "start": "start",
    "check": "check",
    "ok_more": "ok with more",
    "ok": "ok",
    "failed": "failed",
    "failed_committed": "failed, committed",
    "abandon": "abandon",
}


def edges():
    return set().union(*(explored(world).edges for world in SMALL))


def diagram():
    reasons = defaultdict(set)
    for cause, state, reason in edges():
        reasons[cause, state].add(reason)
    lines = ["stateDiagram-v2"]
    for cause, state in sorted(reasons, key=lambda edge: (list(CAUSES).index(edge[0]), edge[1])):
        why = ", ".join(sorted(filter(None, reasons[cause, state])))
        lines.append(
            f"    {'[*]' if cause == 'start' else 'attempt'} --> {state}: {CAUSES[cause]}{why and f' ({why})'}"
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(BLOCK.sub(diagram(), PAGE.read_text(), count=1))
