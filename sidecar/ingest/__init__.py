"""Outside formats to Events."""
