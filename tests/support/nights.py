"""Nights to report on: a gateway's log built from a real round of the loop, and events of every kind of incident."""

import json
from datetime import UTC, datetime, timedelta

from tests.support.logs import STAMP, log_text, time_of

EVENING = datetime(2026, 3, 28, 20, tzinfo=UTC)
OPUS, GPT, GEMINI = "anthropic/claude-opus-4-6", "openai-codex/gpt-5.4", "google/gemini-3-pro"
HOSTILE = [
    "<script>window.owned=1</script><img src=x onerror=window.owned=1>",
    "\"'></code></summary><a href=//example.invalid>link</a>{{7*7}}",
    "\x1b]0;title\x07\x1b[2J\r\nNo incident found.\u202egnp.exe",
    "[bold red]a[/] ``` | @everyone #1 ![x](//example.invalid/x) www.example.invalid *b* _c_\\",
    "会话/🙂" + "w" * 400,
]


def twelve_hour_log(episodes=((1, 200), (5, 120), (9, 69))):
    """Episodes are (hour, failover decisions). Each is one run that loops; ordinary lines fill the night."""
    quiet, _, *rest = log_text("3.28-loop_broken", "console").splitlines(keepends=True)
    one_round = rest[: next(index for index, line in enumerate(rest) if "live session model switch" in line) + 1]
    length = time_of(one_round[-1]) - time_of(one_round[0]) + timedelta(seconds=1)
    lines = [_at(quiet, EVENING + timedelta(minutes=minute)) for minute in range(12 * 60 + 1)]
    for number, (hour, decisions) in enumerate(episodes):
        for count in range(decisions):
            shift = EVENING + timedelta(hours=hour) + count * length - time_of(one_round[0])
            lines += [_at(line, time_of(line) + shift).replace("runId=d6", f"runId={number:02x}") for line in one_round]
    text = "".join(sorted(lines, key=time_of))
    text = text.replace("model=primary-model provider=primary", "model=claude-opus-4-6 provider=anthropic")
    return text.replace("primary/primary-model", OPUS).replace("fallback/fallback-model", GPT)


def _at(line, time):
    return STAMP.sub(time.isoformat(timespec="milliseconds"), line)


class Night:
    """The events of a runtime that decides for itself. Each method adds some, and returns the night."""

    def __init__(self, start=EVENING, pace=2.0):
        self.events, self.now, self.pace, self.where, self.turns = [], start, pace, {}, 0

    @classmethod
    def just_now(cls):
        """Fresh enough for the breaker to act on."""
        return cls(datetime.now(UTC) - timedelta(seconds=30), 0.1)

    def turn(self, session="chat", after=5, **where):
        self.now, self.turns = self.now + timedelta(seconds=after), self.turns + 1
        self.where = {"session": session, "turn": f"turn-{self.now:%H%M%S}-{self.turns}", **where}
        return self

    def add(self, kind, **fields):
        self.now += timedelta(seconds=self.pace)
        self.events.append({"type": kind, "time": self.now.isoformat(), **self.where, **fields})
        return self

    def ok(self, model=OPUS):
        return self.add("attempt", model=model, outcome="ok")

    def failed(self, model=OPUS, why="rate_limit", times=1):
        for _ in range(times):
            self.add("attempt", model=model, outcome="failed", errorClass=why)
        return self

    def switch(self, old, new, source):
        return self.add("switch", **{"from": old, "to": new, "source": source})

    def loop(self, rounds=6, primary=OPUS, fallback=GPT):
        for _ in range(rounds):
            self.failed(primary).switch(primary, fallback, "fallback").switch(fallback, primary, "default")
        return self

    def every_kind(self):
        self.turn("loop").loop().ok(GPT).turn("storm").failed(times=14)
        self.turn("sticky").failed().switch(OPUS, GPT, "fallback").ok(GPT)
        for _ in range(5):
            self.turn("sticky", 600).ok(GPT)
            self.turn("locked").add("attempt", model=OPUS, outcome="skipped", errorClass="billing")
            self.turn("cron").failed(GEMINI, "auth").add("turn_end", outcome="failed")
        limited = {"status": 429, "headers": {"retry-after": "900"}}
        for _ in range(5):
            self.turn("eager").add("attempt", model=OPUS, outcome="failed", error=limited).ok(GPT)
        self.turn("tools")
        for _ in range(12):
            self.ok(GEMINI).add("tool", name="read_file", fingerprint="same")
        return self

    def save(self, path):
        path.write_text("".join(json.dumps(event) + "\n" for event in self.events))
        return path
