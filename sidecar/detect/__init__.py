"""One detector for each kind of incident, and the breaker that acts on them. No I/O."""
