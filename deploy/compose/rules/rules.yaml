# Laid over the built-in rules, and read again on every change. The chains come from openclaw.json. See docs/rules.md.
failover:
  cooldown: [1m, 5m, 25m, 1h]
