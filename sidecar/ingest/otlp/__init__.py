"""OTLP export requests to Events."""
