"""Time that the client adds to a model call, beside LiteLLM's router with the same chain and mock provider.

LiteLLM is in the `bench` extra. The provider and the daemon run in processes of their own. The contenders take turns
call by call in a shuffled order, with a pause in which each one's background work ends. A figure is a percentile of
a contender's times less the same percentile of the bare SDK's, making the same provider calls.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version
from inspect import isawaitable
from pathlib import Path

import openai

from sidecar.client import Sidecar
from tests.client.providers import Fail, Provider
from tests.support.daemon import Sidecar as Daemon

MESSAGES = [{"role": "user", "content": "Hi"}]
PAUSE = 0.01
WARM_UP = 30
BARE, BASELINE = "bare SDK", "LiteLLM router"
# Both walk the chain on every call of the second case: this failure is of no known class, and cools nothing.
CASES = {"primary answers": "large", "fallback answers": "broken"}
MODES = {"broken": Fail(418, "teapot", "Gremlins")}


def router(url, primary):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it downloads a price list
    import litellm

    litellm.suppress_debug_info = True
    for name in ("LiteLLM", "LiteLLM Router"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    models = [
        {"model_name": name, "litellm_params": {"model": f"openai/{name}", "api_base": url, "api_key": "key"}}
        for name in (primary, "small")
    ]
    return litellm.Router(models, fallbacks=[{primary: ["small"]}], num_retries=0, disable_cooldowns=True)


def contenders(url, clients, primary, is_async):
    sdk = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key="key", max_retries=0)
    chain, lite = [f"openai/{primary}", "openai/small"], router(url, primary)

    def create(name):
        return sdk.chat.completions.create(model=name, messages=MESSAGES)

    def bare():
        with suppress(openai.APIStatusError):
            return create(primary)
        return create("small")

    async def abare():
        with suppress(openai.APIStatusError):
            return await create(primary)
        return await create("small")

    def ours(sidecar):
        def call():
            with sidecar.turn(f"session-{random.getrandbits(48)}", chain=chain) as turn:
                return turn.call(lambda attempt: create(attempt.name))

        async def acall():
            async with sidecar.turn(f"session-{random.getrandbits(48)}", chain=chain) as turn:
                return await turn.acall(lambda attempt: create(attempt.name))

        return acall if is_async else call

    return {
        BARE: abare if is_async else bare,
        BASELINE: lambda: (lite.acompletion if is_async else lite.completion)(primary, MESSAGES),
        **{name: ours(sidecar) for name, sidecar in clients.items()},
    }


async def measure(calls, rounds, answerer):
    times, cpu = {name: [] for name in calls}, {name: [] for name in calls}
    for _ in range(WARM_UP + rounds):
        for name in random.sample(list(calls), len(calls)):
            used, start = time.process_time(), time.perf_counter()
            reply = calls[name]()
            reply = await reply if isawaitable(reply) else reply
            times[name].append(time.perf_counter() - start)
            await asyncio.sleep(PAUSE)
            cpu[name].append(time.process_time() - used)
            assert reply.choices[0].message.content == f"Hello from {answerer}"
    return {name: summary(times[name][WARM_UP:], cpu[name][WARM_UP:]) for name in calls}


def summary(times, cpu):
    cuts = statistics.quantiles(times, n=100)
    return [1000 * figure for figure in (cuts[49], cuts[98], statistics.fmean(cpu))]


def show(title, figures):
    bare = figures.pop(BARE)
    added = {name: [own - base for own, base in zip(row, bare, strict=True)] for name, row in figures.items()}
    print(f"\n{title:28}{'p50 ms':>16}{'p99 ms':>16}{'own CPU ms':>16}")
    print(f"  {BARE:26}" + "".join(f"{figure:8.2f}{'':8}" for figure in bare))
    for name, row in added.items():
        cells = (f"{own:+8.2f} {own / base:6.2f}×" for own, base in zip(row, added[BASELINE], strict=True))
        print(f"  {name:26}{''.join(cells)}")


class Refusals(logging.Handler):
    def emit(self, record):
        raise SystemExit(f"The daemon did not decide every turn: {record.getMessage()}")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--rounds", type=int, default=300)
    rounds = options.parse_args().rounds
    logging.getLogger("sidecar.client").addHandler(Refusals(logging.WARNING))
    provider = Provider(MODES)
    process = multiprocessing.get_context("fork").Process(target=provider.serve_forever, daemon=True)
    process.start()
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    print(
        f"LiteLLM {version('litellm')}, openai {version('openai')}, {rounds} calls each, load {os.getloadavg()[0]:.1f}"
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        daemon = Daemon(Path(folder)).start()
        stack.callback(daemon.kill)
        clients = {"client with daemon": Sidecar(daemon.url, timeout=10), "client in process": Sidecar(daemon=False)}
        for case, primary in CASES.items():
            for is_async in (False, True):
                calls = contenders(url, clients, primary, is_async)
                figures = asyncio.run(measure(calls, rounds, "small" if primary in MODES else primary))
                show(f"{case}, {'async' if is_async else 'sync'}", figures)
    process.terminate()


if __name__ == "__main__":
    main()
