import asyncio
import inspect
import time


async def until(check, what, seconds=180, every=0.1):
    """The first true result of `check`, which may be async. The limit is for a hang, not a measure of speed."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        await asyncio.sleep(every)
