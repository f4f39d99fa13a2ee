"""`sidecar demo`: the original fault, mock providers and the real daemon, in one process."""
