"""The requests that the page makes, and their answers. An episode is named by its id, in hex."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from robotrl.acting.console_input import ConsoleInput, Verdict
from robotrl.console.comparing import clip_sheet, describe_clips
from robotrl.console.state import ConsoleState
from robotrl.core.errors import UserError
from robotrl.storage.outcome import Outcome
from robotrl.storage.records import Label

PageId = Annotated[str, msgspec.Meta(min_length=1, max_length=64)]
_ANSWERED = "that pair no longer waits for an answer"
NO_STEPS = "no steps are arriving: the actor is paused, resetting or waiting"


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Order(msgspec.Struct, tag=str.lower, forbid_unknown_fields=True):
    pass


class Press(_Order):
    button: Literal["pause", "resume", "stop", "enable"]


class TakeOver(_Order):
    page: PageId


class Steer(_Order):
    page: PageId
    action: list[Annotated[float, msgspec.Meta(ge=-1, le=1)]]


class HandBack(_Order):
    page: PageId


class Leave(_Order):
    page: PageId


class Mark(_Order):
    """The button for an episode that was running when the operator looked, or had just ended."""

    episode: str
    verdict: Verdict


class Judge(_Order):
    episode: str
    success: bool


class Discard(_Order):
    episode: str
    discarded: bool


class Prefer(_Order):
    question: PageId
    first: Annotated[float, msgspec.Meta(ge=0, le=1, multiple_of=0.5)]


_orders = msgspec.json.Decoder(Press | TakeOver | Steer | HandBack | Leave | Mark | Judge | Discard | Prefer)


class Api:
    def __init__(self, view: ConsoleState, console_input: ConsoleInput) -> None:
        self._view, self._console_input = view, console_input
        self._acts = view.command not in ("learner", "reward")
        self.ended = False

    def read(self, path: str, query: Mapping[str, str]) -> Any:
        """A picture as bytes, None where there is none yet, or values for JSON."""
        view, console_input = self._view, self._console_input
        if path == "/api/task":
            controls = {
                "acts": self._acts,
                "may_steer": console_input.may_steer,
                "needs_enable": console_input.needs_enable,
            }
            return view.description() | controls
        if path == "/api/state":
            return self._state(query.get("revision"))
        if path == "/api/episodes":
            return view.episodes()
        if path == "/api/timeline":
            return view.timeline(self._outcome(query.get("episode", "")))
        if path == "/api/picture" and "episode" in query:
            return view.picture(self._outcome(query["episode"]), _number(query, "step"))
        if path == "/api/picture":
            return view.picture()
        if path in ("/api/question", "/api/clip"):
            if not (clips := view.questions and view.questions.clips(query.get("id", ""))):
                raise Refusal(HTTPStatus.NOT_FOUND, _ANSWERED)
            if path == "/api/question":
                return describe_clips(view.spec, clips)
            return clip_sheet(view.spec, clips[_number(query, "side") > 0])
        raise Refusal(HTTPStatus.NOT_FOUND, "there is no such page")

    def obey(self, body: bytes) -> None:
        try:
            order, console_input = _orders.decode(body), self._console_input
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"that is no order: {error}") from None
        if isinstance(order, Judge):
            if (outcome := self._outcome(order.episode)).discarded:
                raise Refusal(HTTPStatus.CONFLICT, "that episode is discarded. Restore it first.")
            self._submit(outcome.label(order.success))
        elif isinstance(order, Discard):
            self._submit(self._outcome(order.episode).discard_label(order.discarded))
        elif isinstance(order, Prefer):
            self._prefer(order)
        elif not self._acts:
            raise Refusal(HTTPStatus.CONFLICT, "a learner moves nothing. Use the actor's console.")
        elif isinstance(order, Mark):
            if not self._view.own_outcome(episode := _episode_id(order.episode)):
                raise Refusal(HTTPStatus.NOT_FOUND, "there is no such episode")
            self._submit((episode, order.verdict))
        elif isinstance(order, Press):
            self._press(order)
        elif isinstance(order, TakeOver):
            if not console_input.take_over(order.page, self._view.spec.action_size):
                raise Refusal(
                    HTTPStatus.CONFLICT,
                    "another page is steering" if console_input.may_steer else "no page can steer this run",
                )
        elif isinstance(order, HandBack):
            console_input.hand_back(order.page)
        elif isinstance(order, Leave):
            console_input.leave(order.page)
        elif len(order.action) != self._view.spec.action_size:
            raise Refusal(HTTPStatus.BAD_REQUEST, "that action does not fit the task")
        elif not console_input.steer(order.page, np.array(order.action, np.float32)):
            raise Refusal(HTTPStatus.CONFLICT, "this page no longer steers")

    def _state(self, revision: str | None) -> dict[str, Any]:
        """With the episodes too, for a page that lists another `revision` of them."""
        view, console_input, ended = self._view, self._console_input, self.ended
        waiting = console_input.blocked() or console_input.waiting
        state: dict[str, Any] = view.state() | {
            "paused": console_input.paused,
            "waiting": waiting or (None if self._acts or view.steps_arrive() else NO_STEPS),
            "steered": bool(console_input.steering_page),
            "farewell": console_input.farewell if ended else None,
            "failed": view.failed,
        }
        if revision not in (None, str(state["figures"]["revision"])):
            state["episodes"] = view.episodes()
        return state

    def _prefer(self, order: Prefer) -> None:
        try:
            if not (self._view.questions and self._view.questions.answer(order.question, order.first)):
                raise Refusal(HTTPStatus.CONFLICT, _ANSWERED)
        except UserError as error:
            raise Refusal(HTTPStatus.INSUFFICIENT_STORAGE, str(error)) from None

    def _press(self, press: Press) -> None:
        if press.button == "pause":
            self._console_input.pause()
        elif press.button == "resume":
            self._console_input.resume()
        else:
            self._console_input.press(press.button)

    def _submit(self, order: Label | tuple[bytes, Verdict]) -> None:
        if not self._console_input.submit(order):
            raise Refusal(HTTPStatus.CONFLICT, "the run is over")

    def _outcome(self, episode: str) -> Outcome:
        if (outcome := self._view.ledger.outcome(_episode_id(episode))) is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "no such episode has ended")
        return outcome


def _episode_id(text: str) -> bytes:
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise Refusal(HTTPStatus.BAD_REQUEST, "an episode is named by 32 hex digits")
    return bytes.fromhex(text)


def _number(query: Mapping[str, str], name: str) -> int:
    text = query.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise Refusal(HTTPStatus.BAD_REQUEST, f"{name} must be a whole number")
    return int(text)
