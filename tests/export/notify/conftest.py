import pytest

from tests.support.notify import Receiver


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def new_receiver(aiohttp_server):
    async def start():
        receiver = Receiver()
        receiver.server = await aiohttp_server(receiver.app)
        receiver.url = f"http://127.0.0.1:{receiver.server.port}"
        return receiver

    return start


@pytest.fixture
async def receiver(new_receiver):
    return await new_receiver()
