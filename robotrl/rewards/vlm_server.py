"""A vision-language model behind an OpenAI-compatible server. It is the only way that pictures leave."""

import base64
import os
import re
from typing import Any

import cv2
import httpx
import msgspec

from robotrl.core.errors import UserError
from robotrl.core.logging import log
from robotrl.core.signals import Stop
from robotrl.core.specs import Array

KEY_VARIABLE = "ROBOTRL_API_KEY"
TIMEOUT_S, TRIES, FIRST_WAIT_S, LONGEST_WAIT_S = 120.0, 8, 1.0, 60.0
_LEAST_HEIGHT = 224
_TRANSIENT = (408, 409, 425, 429)
_KEPT = "The answers so far are kept, and the same command goes on from them."


def question(description: str) -> str:
    return (
        f"A robot is working toward this goal: {description}\n"
        "Which of the two images is nearer to that goal? "
    )


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message


class _Reply(msgspec.Struct):
    choices: list[_Choice]


def server_url(server: str) -> httpx.URL:
    try:
        url = httpx.URL(server.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UserError("the server must be a URL, such as http://127.0.0.1:8000/v1.")
    if url.userinfo or url.query:
        raise UserError(
            f"a server's URL is stored with the reward, so it may hold no key. Set {KEY_VARIABLE}."
        )
    return url


class ServerJudge:
    def __init__(self, server: str, model: str, description: str) -> None:
        self._url, self._model = server_url(server), model
        self._text = question(description) + (
            "Say briefly how they differ. Then end with a line that is ANSWER: 1, ANSWER: 2, or ANSWER: 0 if "
            "you cannot tell."
        )
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def compare(self, first: Array, second: Array, stop: Stop) -> float | None:
        content = [_image(first), _image(second), {"type": "text", "text": self._text}]
        body = {"model": self._model, "messages": [{"role": "user", "content": content}]}
        for attempt in range(1, TRIES + 1):
            text, trouble, wait_s = self._post(body)
            if text is not None:
                chosen = re.findall(r"answer\W*(?:image\W*)?([012])\b|^\W*([012])\W*$", text, re.I | re.M)
                if not chosen:
                    log.warning(f"warning: this reply names no image, and counts as unsure: {text[:200]!r}")
                return {"1": 1.0, "2": 0.0}.get("".join(chosen[-1]) if chosen else "", 0.5)
            if attempt < TRIES:
                wait_s = min(LONGEST_WAIT_S, max(wait_s, FIRST_WAIT_S * 2 ** (attempt - 1)))
                log.info(f"{self._url.host} {trouble}. Trying again in {wait_s:g} s")
                if stop.wait(wait_s):
                    return None
        raise UserError(f"{self._url} {trouble}, {TRIES} times in a row. Check the server. {_KEPT}")

    def _post(self, body: dict[str, Any]) -> tuple[str | None, str, float]:
        """The model's text, or else the trouble and how long the server asks us to wait."""
        # Through a proxy, pictures for this machine's own server would leave it. No redirect is followed.
        local = self._url.host in ("localhost", "127.0.0.1", "::1")
        try:
            reply = httpx.post(
                self._url, json=body, headers=self._headers, timeout=TIMEOUT_S, trust_env=not local
            )
        except httpx.HTTPError as error:
            return None, f"did not answer ({type(error).__name__})", 0
        if reply.status_code in _TRANSIENT or reply.is_server_error:
            asked = reply.headers.get("Retry-After", "")
            return None, f"answered {reply.status_code}", float(asked) if asked.isdecimal() else 0
        if not reply.is_success:
            raise UserError(
                f"{self._url} answered {reply.status_code}: {reply.text[:200]!r}. Check the URL, the model's "
                f"name and {KEY_VARIABLE}. {_KEPT}"
            )
        try:
            return msgspec.json.decode(reply.content, type=_Reply).choices[0].message.content or "", "", 0
        except (ValueError, IndexError):
            return None, "answered with no chat completion", 0


def _image(picture: Array) -> dict[str, Any]:
    scale = max(1.0, _LEAST_HEIGHT / len(picture))
    png = cv2.imencode(".png", cv2.resize(picture, None, fx=scale, fy=scale)[..., ::-1])[1].tobytes()
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"},
    }
