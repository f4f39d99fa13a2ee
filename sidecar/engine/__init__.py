"""The reference failover engine: error classes, route health, overrides and turns. No I/O."""
