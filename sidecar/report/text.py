"""A report for the terminal."""

from collections.abc import Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sidecar.model.durations import spell
from sidecar.model.incidents import Incident, Step, StepKind
from sidecar.model.wording import capital, counted, shortened
from sidecar.report import words
from sidecar.report.story import Lane, Story, fault_of, position
from sidecar.report.terminal import MAX_WIDTH, NARROW, Piece, Screen, padded
from sidecar.report.view import Report
from sidecar.report.words import Clock

MAX_STORIES = 5
MAX_MODELS = 8

_INDENT, _LABELS = "  ", 10
_WORDS_WIDTH = 28  # "failed × 1,556 (rate limit)"
# Where marks meet, the later one of these shows.
_MARKS: dict[StepKind, tuple[str, str]] = {
    "switched": (">", "cyan"),
    "pulled_back": ("o", "yellow"),
    "chosen": ("o", "yellow"),
    "skipped": ("s", "yellow"),
    "tool": ("t", "magenta"),
    "failed": ("x", "red"),
    "answered": ("✓", "green"),
}


def print_report(report: Report, console: Console) -> None:
    console.print(report_screen(report, width=min(console.width, MAX_WIDTH)).text, soft_wrap=True)


def report_screen(report: Report, everything: bool = False, width: int | None = None) -> Screen:
    screen, stories = Screen(width), report.stories(None if everything else MAX_STORIES)
    colour = "red" if report.incidents else "green" if report.attempts or report.sources else ""
    screen.say((words.verdict(report), f"bold {colour}"), " ", (words.balance(report), "bold"))
    screen.say((words.what_was_read(report), "dim"))
    for caveat in words.caveats(report):
        screen.say((caveat, "yellow"))
    told: dict[object, int] = {}
    for number, story in enumerate(stories, start=1):
        first = told.setdefault(fault_of(story.lead), number)
        screen.gap()
        _story(screen, story, report, f"{number} " if stories[1:] else "")
        _explanation(screen, story, report, None if first == number or everything else first)
    screen.gap()
    if left_out := words.left_out(report, stories):
        screen.say((left_out, "dim"))
    _episodes(screen, report)
    _shares(screen, report)
    return screen


def incident_screen(incident: Incident, report: Report | None = None) -> Screen:
    screen, story, clock = Screen(), Story([incident]), Clock()
    _story(screen, story, report, "")
    screen.gap()
    facts = {"Session": incident.session, "Runtime": incident.runtime, "Agent": incident.agent, "Turn": incident.turn}
    for label, value in facts.items():
        screen.section(label, [[value]] if value else [], _LABELS)
    versions = sorted({action.rules_version for action in incident.actions})
    screen.section("Rules", [[f"version {', '.join(map(str, versions))}"]] if versions else [], _LABELS)
    screen.gap()
    screen.section("Cause", [[incident.cause]], _LABELS)
    done = words.deeds(story, clock, None) or [words.nothing_done(story, report)]
    screen.section("Action", ([line] for line in done), _LABELS)
    screen.section("Cure", [[incident.advice]], _LABELS)
    list_steps(screen, incident.steps)
    return screen


def list_steps(screen: Screen, steps: Sequence[Step]) -> None:
    if not steps:
        return
    clock, began = Clock(), min(step.first for step in steps)
    screen.gap()
    screen.say(("Steps", "bold"), (f" (repeats folded, times in {clock.zone_name(began)})", "dim"))
    for step in sorted(steps, key=lambda step: step.first):
        until = f" until {clock.near(step.last, step.first)}" if step.count > 1 else ""
        screen.say(words.step_words(step), (until, "dim"), lead=f"{_INDENT}{clock.near(step.first, began)}  ")


def draw_lanes(screen: Screen, lanes: Sequence[Lane], first: datetime, last: datetime) -> None:
    stacked = screen.width < NARROW
    names = [shortened(lane.subject, screen.width - 4 if stacked else screen.width * 3 // 8) for lane in lanes]
    column = 0 if stacked else max(map(cell_len, names[:MAX_MODELS]), default=0)
    cells = min(max(screen.width - len(_INDENT) - column - 4 - _WORDS_WIDTH, 8), 30)
    for name, lane in zip(names, lanes[:MAX_MODELS], strict=False):
        if stacked:
            screen.say(name, lead=_INDENT)
        lead = Text(f"{_INDENT}{padded('' if stacked else name, column)}  ") + _track(lane, first, last, cells) + "  "
        screen.say(words.lane_words(lane), lead=lead)
    if lanes[MAX_MODELS:]:
        screen.say((f"and {counted(len(lanes) - MAX_MODELS, 'more lane')}", "dim"), lead=_INDENT)


def _track(lane: Lane, first: datetime, last: datetime, cells: int) -> Text:
    """Each step's first and last time, joined by a line where it repeats between them."""
    track = [("·", "dim")] * cells
    steps = [(step, *_MARKS[kind]) for kind in _MARKS for step in lane.steps if step.kind == kind]
    spans = [[round(position(time, first, last) * (cells - 1)) for time in (s.first, s.last)] for s, _, _ in steps]
    for (step, _, style), (start, end) in zip(steps, spans, strict=True):
        if step.count > 2:
            track[start:end] = [("─", style)] * (end - start)
    for (_, mark, style), (start, end) in zip(steps, spans, strict=True):
        track[start] = track[end] = (mark, style)
    return Text.assemble(*track)


def _story(screen: Screen, story: Story, report: Report | None, number: str) -> None:
    clock = Clock(report and report.zone)
    name = f"{number}{words.title(story)} in {words.where(story)}"
    known_as = "" if story.incidents[1:] else f"  {story.lead.id}"
    screen.say((name, "bold"), f", {clock.span(story.first, story.last)}", (known_as, "dim"))
    draw_lanes(screen, story.lanes, story.first, story.last)
    going = any(words.is_going(incident, report) for incident in story.incidents)
    ending = (f"{capital(words.outcome(story, report))}.", "red" if going else "")
    screen.say(f"{capital(words.cost(story.incidents))}. ", ending, lead=_INDENT)


def _explanation(screen: Screen, story: Story, report: Report, same_as: int | None) -> None:
    done = words.deeds(story, Clock(report.zone))
    if same_as is None:
        screen.section(f"{_INDENT}Cause", [[words.cause(story)]], _LABELS)
        done = done or [words.nothing_done(story, report)]
    screen.section(f"{_INDENT}Action", ([line] for line in done), _LABELS)
    if same_as is None:
        screen.section(f"{_INDENT}Cure", [[story.lead.advice]], _LABELS)
    else:
        screen.say((f"Cause and cure as in {same_as}.", "dim"), lead=_INDENT)


def _episodes(screen: Screen, report: Report) -> None:
    if not (report.span and report.incidents[1:]):
        return
    cells = min(screen.width // 2, 48)
    strip: list[Piece] = [("·", "dim")] * cells
    for episode in report.episodes:
        start, end = (round(position(time, *report.span) * (cells - 1)) for time in (episode.first, episode.last))
        strip[start : end + 1] = [("█", "red")] * (end + 1 - start)
    summary = f"  {len(report.episodes):,} in {spell((report.span[1] - report.span[0]).total_seconds())}"
    screen.section("Episodes", [[*strip, summary]], _LABELS)


def _shares(screen: Screen, report: Report) -> None:
    shares, attempts, answers = report.shares[:MAX_MODELS], report.attempts, report.answers
    if not attempts:
        return
    names = [shortened(share.model, max(screen.width * 3 // 8, 20)) for share in shares]
    column, digits = max(map(cell_len, names)), len(f"{attempts:,}")
    rows: list[list[Piece]] = [
        [
            f"{padded(name, column)}  attempts {share.attempts:>{digits},} {words.percent(share.attempts, attempts):>4}",
            f"   answers {share.answers:>{len(f'{answers:,}')},} {words.percent(share.answers, answers):>4}",
        ]
        for name, share in zip(names, shares, strict=True)
    ]
    if more := len(report.shares) - len(shares):
        rows.append([(f"and {counted(more, 'more model')}", "dim")])
    if caveat := words.shares_caveat(report):
        rows.append([(caveat, "dim")])
    screen.section("Shares", rows, _LABELS)
