"""Route health shared between sidecars through Valkey or Redis. No decision waits for it."""
