"""`sidecar notify`: try the notification targets."""

from pathlib import Path

import click

from sidecar.cli.options import PATH


@click.group("notify")
def command() -> None:
    """Send a sample notification."""


@command.command("test")
@click.argument("names", nargs=-1, metavar="[TARGET]...")
@click.option(
    "--rules",
    type=PATH,
    multiple=True,
    metavar="PATH",
    envvar="SIDECAR_RULES",
    help="The rules that name the targets, as for `sidecar serve`. May be repeated. Default: SIDECAR_RULES.",
)
def send(names: tuple[str, ...], rules: tuple[Path, ...]) -> None:
    """Send a made-up incident to each target, once. Exits 1 if one fails.

    It needs no daemon, and reads secrets from its own environment.

    \b
    Examples:
      sidecar notify test --rules rules.yaml
      sidecar notify test --rules rules.yaml ops-slack
    """
    import asyncio

    from sidecar.export.notify.sample import send_sample
    from sidecar.model.base import InputError, printable
    from sidecar.rules.load import load_rules

    targets = load_rules(rules).notify.targets
    if not targets:
        raise InputError("no target is set: give --rules with a file that has one under notify.targets")
    if unknown := [name for name in names if name not in targets]:
        raise InputError(f"no target is named {unknown[0]}; the rules have {', '.join(targets)}")
    outcomes = asyncio.run(send_sample({name: targets[name] for name in names or targets}))
    for name, outcome in outcomes.items():
        click.echo(printable(f"{name}: failed: {outcome.error}" if outcome.error else f"{name}: sent"))
    if any(outcome.error for outcome in outcomes.values()):
        raise SystemExit(1)
