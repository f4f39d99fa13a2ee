"""A mock of Telegram's Bot API, with a private chat for each person."""

import asyncio
import itertools
import time

from aiohttp import web

BOT_TOKEN = "1000:mock-bot-token"
BOT = {"id": 1000, "is_bot": True, "first_name": "Bot", "username": "mock_bot"}
PERSON = {"id": 4242, "is_bot": False, "first_name": "Person"}


def _chat(person):
    return {"id": person, "type": "private", "first_name": "Person"}


class Telegram:
    def __init__(self):
        self.polled = False
        self._updates = []
        self._messages = {}
        self._ids = itertools.count(1)

    def routes(self):
        return [web.route("*", f"/bot{BOT_TOKEN}/{{method}}", self._call)]

    def say(self, text, person=PERSON["id"]):
        number = next(self._ids)
        message = {"message_id": number, "date": int(time.time()), "chat": _chat(person), "text": text}
        message["from"] = {**PERSON, "id": person}
        self._updates.append({"update_id": number, "message": message})

    @property
    def screen(self):
        return self.screen_of(PERSON["id"])

    def screen_of(self, person):
        """The bot's messages as the person sees them now, after edits and deletions."""
        return [message["text"] for message in self._messages.values() if message["chat"]["id"] == person]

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
                message = {"message_id": number, "date": int(time.time()), "chat": _chat(int(params["chat_id"]))}
                self._messages[number] = {**message, "text": params["text"]}
                return self._messages[number]
            case "deleteMessage":
                self._messages.pop(params["message_id"], None)
        return True
