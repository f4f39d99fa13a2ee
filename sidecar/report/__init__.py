"""One view of what happened, and its renderings."""
