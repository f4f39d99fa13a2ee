"""History in SQLite, and route health shared between sidecars."""
