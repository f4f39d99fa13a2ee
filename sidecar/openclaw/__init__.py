"""All that knows OpenClaw."""
