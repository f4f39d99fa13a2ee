"""Checks the engine in the full worlds, or in those whose names are given."""

import sys

from tests.engine.checker.explore import FULL, explore


def main(names):
    worlds = {world.name: world for world in FULL}
    if unknown := set(names) - set(worlds):
        sys.exit(f"no world {', '.join(unknown)}; there are: {'; '.join(worlds)}")
    states = transitions = 0
    for name in names or worlds:
        seen = explore(worlds[name])
        states, transitions = states + seen.states, transitions + seen.transitions
        print(f"{name:22}{seen.states:10,} states{seen.transitions:12,} transitions", flush=True)
    print(f"{'no promise was broken':22}{states:10,} states{transitions:12,} transitions")


main(sys.argv[1:])
