"""Sees, breaks and explains model failover loops. The public Python surface is `sidecar.client`."""

__version__ = "0.1.0"
