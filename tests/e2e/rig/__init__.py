"""A real OpenClaw gateway with mock providers, a mock Telegram, a chat client and the sidecar, all on loopback."""

from tests.e2e.rig.install import V3_28, V4_29, V9_6
from tests.e2e.rig.lab import Lab
from tests.e2e.rig.shared import SharedGateway
from tests.e2e.rig.waiting import until

__all__ = ["V3_28", "V4_29", "V9_6", "Lab", "SharedGateway", "until"]
