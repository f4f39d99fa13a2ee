"""Lines for a terminal of any width. Whatever goes through here is spelled out by `printable` first."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sidecar.model.base import printable

MIN_WIDTH, USUAL_WIDTH, MAX_WIDTH = 24, 100, 120
NARROW = 60

Piece = str | tuple[str, str]  # text, or text and its style


class Screen:
    def __init__(self, width: int | None = None) -> None:
        self.width = max(width or min(shutil.get_terminal_size((USUAL_WIDTH, 24)).columns, MAX_WIDTH), MIN_WIDTH)
        self._console = console()
        self._lines: list[Text] = []

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append(Text())

    def say(self, *pieces: Piece | Text, lead: Piece | Text = "") -> None:
        """One paragraph, which hangs under itself behind `lead`, or stands below it where that leaves no room."""
        start = styled(lead)
        if start.cell_len > self.width - MIN_WIDTH * 2 // 3:
            self._lines += self._wrapped(start, self.width)
            start = Text("    ")
        for line in self._wrapped(styled(*pieces), self.width - start.cell_len):
            self._lines.append(start + line)
            start = Text(" " * start.cell_len)

    def section(self, label: str, rows: Iterable[Sequence[Piece]], column: int) -> None:
        """Paragraphs in a column, with the label beside the first."""
        if self.width < NARROW:
            column = 2
        for row in rows:
            if len(label.rstrip()) >= column:
                self.say((label, "bold"))
                label = ""
            self.say(*row, lead=(label.ljust(column), "bold"))
            label = ""

    @property
    def plain(self) -> str:
        return "".join(f"{line.plain.rstrip()}\n" for line in self._lines)

    @property
    def text(self) -> Text:
        return Text("\n").join(self._lines)

    def render(self) -> str:
        """With colours, if standard output takes them."""
        if self._console.color_system is None:
            return self.plain
        with self._console.capture() as capture:
            self._console.print(self.text, soft_wrap=True)
        return capture.get()

    def _wrapped(self, text: Text, width: int) -> Iterator[Text]:
        for line in [text] if text.cell_len <= width else text.wrap(self._console, width, overflow="fold"):
            line.rstrip()
            yield line


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def styled(*pieces: Piece | Text) -> Text:
    text = Text()
    for piece in pieces:
        if isinstance(piece, Text):
            text.append_text(piece)
        else:
            words, style = (piece, None) if isinstance(piece, str) else piece
            text.append(printable(words), style)
    return text


def padded(name: str, width: int) -> str:
    return name + " " * (width - cell_len(name))
