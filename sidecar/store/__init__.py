"""History and lasting state, in SQLite."""
