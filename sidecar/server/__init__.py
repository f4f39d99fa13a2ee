"""The daemon: HTTP routes and wiring."""
