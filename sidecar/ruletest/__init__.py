"""Rule tests: timelines played through the real code on a virtual clock."""
