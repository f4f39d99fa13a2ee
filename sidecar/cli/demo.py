"""`sidecar demo`."""

import os
from contextlib import suppress

import click


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave the daemon and its live page up until Ctrl-C.")
def command(keep: bool) -> None:
    """Watch a failover loop being broken.

    Starts the daemon, mock providers and a small runtime with the fault, on free ports. It needs no keys and no
    network, and leaves nothing behind.

    \b
    Examples:
      sidecar demo
      sidecar demo --keep
    """
    import asyncio
    import logging

    from sidecar.demo.show import run_demo
    from sidecar.report.terminal import console

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]  # a made-up outage does not belong in a real backend
    logging.basicConfig(level=logging.ERROR)
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(run_demo(console(), keep))
