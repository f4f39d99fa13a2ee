"""A scripted outage, and ways to read what the daemon tells of it."""

from prometheus_client.parser import text_string_to_metric_families

PRIMARY, FALLBACK = "anthropic/claude-opus-4-6", "openai/gpt-5.4"
RULES = {"agents": {"defaults": {"model": {"primary": PRIMARY, "fallbacks": [FALLBACK]}}}}
RATE_LIMITED = {"status": 429, "body": "Too many requests"}


def attempt(model, outcome, session="chat", turn="t1", **more):
    failure = {"error": RATE_LIMITED} if outcome == "failed" else {}
    about = {"type": "attempt", "session": session, "turn": turn}
    return about | {"model": model, "outcome": outcome} | failure | more


def cycle(session="chat", turn="t1"):
    """The primary fails, and the fallback is pulled back before it is called."""
    switch = {"type": "switch", "session": session, "turn": turn}
    return [
        attempt(PRIMARY, "failed", session, turn),
        switch | {"from": PRIMARY, "to": FALLBACK, "source": "fallback"},
        switch | {"from": FALLBACK, "to": PRIMARY, "source": "default"},
    ]


def loop(sidecar, session="chat", turn="t1"):
    """Gives the pin that the breaker asks for."""
    answer = sidecar.call("POST", "/v1/events", cycle(session, turn) * 2)
    return next(directive for directive in answer["directives"] if directive["session"] == session)


def obey(sidecar, pin):
    session, turn = pin["session"], pin["turn"]
    sidecar.call("POST", f"/v1/directives/{pin['id']}/ack", {"ok": True})
    end = {"type": "turn_end", "session": session, "turn": turn, "outcome": "ok"}
    sidecar.call("POST", "/v1/events", [attempt(FALLBACK, "ok", session, turn), end])


def engine_turn(sidecar, session="driven", failing=(PRIMARY,), **request):
    decision = sidecar.call("POST", "/v1/turns", {"session": session} | request)
    while decision["action"] == "attempt":
        outcome = {"ok": False, "error": RATE_LIMITED} if decision["model"] in failing else {"ok": True}
        path = f"/v1/turns/{decision['turn']}/outcome"
        decision = sidecar.call("POST", path, {"attempt": decision["attempt"]} | outcome)
    return decision


class Scrape:
    def __init__(self, sidecar):
        status, body = sidecar.send("GET", "/metrics")
        assert status == 200
        self.text = body.decode()
        self.families = list(text_string_to_metric_families(self.text))

    def samples(self, name):
        return [sample for family in self.families for sample in family.samples if sample.name == f"sidecar_{name}"]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, of which there must be one at least."""
        values = [sample.value for sample in self.samples(name) if labels.items() <= sample.labels.items()]
        assert values, f"no {name} has {labels}"
        return sum(values)
