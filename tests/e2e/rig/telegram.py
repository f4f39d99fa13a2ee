"""A mock of Telegram's Bot API, with one person in one private chat."""

import asyncio
import itertools
import time

from aiohttp import web

BOT_TOKEN = "1000:mock-bot-token"
BOT = {"id": 1000, "is_bot": True, "first_name": "Bot", "username": "mock_bot"}
PERSON = {"id": 4242, "is_bot": False, "first_name": "Person"}
CHAT = {"id": PERSON["id"], "type": "private", "first_name": "Person"}


class Telegram:
    def __init__(self):
        self.polled = False
        self._updates = []
        self._messages = {}
        self._ids = itertools.count(1)

    def routes(self):
        return [web.route("*", f"/bot{BOT_TOKEN}/{{method}}", self._call)]

    def say(self, text):
        number = next(self._ids)
        message = {"message_id": number, "date": int(time.time()), "chat": CHAT, "from": PERSON, "text": text}
        self._updates.append({"update_id": number, "message": message})

    @property
    def screen(self):
        """The bot's messages as the person sees them now, after edits and deletions."""
        return list(self._messages.values())

    async def _call(self, request):
        params = await request.json() if request.content_type == "application/json" and request.body_exists else {}
        return web.json_response({"ok": True, "result": await self._result(request.match_info["method"], params)})

    async def _result(self, method, params):
        match method:
            case "getMe":
                return BOT
            case "getWebhookInfo":
                return {"url": "", "has_custom_certificate": False, "pending_update_count": 0}
            case "getUpdates":
                self.polled = True
                await asyncio.sleep(0.3)
                return [update for update in self._updates if update["update_id"] >= params.get("offset", 0)]
            case "sendMessage" | "editMessageText":
                number = params.get("message_id") or next(self._ids)
                self._messages[number] = params["text"]
                return {"message_id": number, "date": int(time.time()), "chat": CHAT, "text": params["text"]}
            case "deleteMessage":
                self._messages.pop(params["message_id"], None)
        return True
