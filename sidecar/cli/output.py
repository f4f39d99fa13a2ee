"""Writing a command's result."""

import io
import os
import sys

import click

json_option = click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", help="For people (default) or scripts."
)


def emit(result: str | bytes) -> None:
    """A reader that has left, as `head` does, is no error and does not change the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has every sign
    try:
        click.echo(result, nl=result[-1:] not in ("\n", b"\n"), color=True)
    except BrokenPipeError:
        discard_output()


def discard_output() -> None:
    """So that Python's last flush cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
