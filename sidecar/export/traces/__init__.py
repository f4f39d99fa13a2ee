"""Turns as OpenTelemetry traces. Only `destination` is loaded unless an endpoint is set."""
