"""Loading, merging and watching the rules."""
