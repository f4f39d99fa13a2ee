"""`sidecar report`."""

from pathlib import Path

import click

from sidecar.cli.options import data_option, duration, rules_option


@click.command("report")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@rules_option
@data_option
@click.option("--since", callback=duration)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@click.option("--fail-on-incident", is_flag=True)
def command(
    files: tuple[str, ...], rules: tuple[Path, ...], data: Path, since: float | None, form: str, fail_on_incident: bool
) -> None:
    """Say what happened, from logs or from the stored history."""
    import time

    import msgspec

    from sidecar.core import examine
    from sidecar.engine.classify import Classifier
    from sidecar.model.base import printable
    from sidecar.report.sources import read_sources
    from sidecar.rules.load import load_rules
    from sidecar.store.history import Filter, History

    now, loaded = time.time(), load_rules(rules)
    events = read_sources(files, Classifier(loaded.error_patterns))
    history = examine(events, loaded, now) if files else History.in_folder(data)
    only = Filter(since=since and now - since)
    incidents, attempts = history.incidents(only), sum(tally.attempts for tally in history.tallies(only))
    if form == "json":
        click.echo(msgspec.json.encode({"attempts": attempts, "incidents": incidents}))
    else:
        click.echo(f"{len(incidents)} incidents in {attempts} attempts")
        for incident in incidents:
            click.echo(printable(f"{incident.kind} in {incident.session}: {incident.cause} {incident.advice}"))
    if fail_on_incident and incidents:
        raise SystemExit(1)
