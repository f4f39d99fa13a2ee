"""Traces, metrics and notifications."""
