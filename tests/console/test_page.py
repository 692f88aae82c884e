"""Chromium drives the console of live runs."""

import signal
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import robotrl
from robotrl.acting.desk import Desk
from robotrl.console.board import Board
from robotrl.console.server import ConsoleServer
from robotrl.data.inspection import inspect_folder
from robotrl.data.records import End, Start, Step, pack_action
from robotrl.data.tally import Tally
from robotrl.spec import ObservationSpec, TaskSpec
from support.commands import TINY, Process, free_address, wait_for
from support.console import Visitor, browser, console_url
from support.toy_arm import Toy

CAMERAS = ("task.pixels=true", "task.cameras.wrist.size=[32,32]", "task.cameras.side.size=[32,48]")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def chromium():
    with browser() as chromium:
        yield chromium


@pytest.fixture
def visit(chromium):
    """Opens pages, and at the end checks that none failed or asked another host for anything."""
    troubles = []
    with closing(chromium.new_context()) as context:

        def open_page(url):
            page, own = context.new_page(), url.partition("/?")[0]
            page.on("pageerror", lambda error: troubles.append(error))
            page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
            page.goto(url)
            expect(page.locator("#task")).not_to_be_empty()
            return page

        yield open_page
    assert troubles == []


def is_painted(canvas):
    return canvas.evaluate(
        "c => new Set(c.getContext('2d').getImageData(0, 0, c.width, c.height).data).size > 9"
    )


def steer(page, key, until):
    """On a busy machine a heartbeat can be late, which rightly pauses. A person would then go on, too."""

    def attempt():
        if page.locator("#pause-label").inner_text() == "Resume":
            page.click("#pause")
        page.keyboard.press("Space")
        page.wait_for_timeout(200)
        page.keyboard.up(key)
        page.keyboard.down(key)
        page.wait_for_timeout(400)
        return until() and "You are steering" in page.locator("#status").inner_text()

    wait_for(attempt)


def test_pause_teleoperation_and_a_veto_reach_the_learners_store(visit, tmp_path):
    address, run = free_address(), tmp_path / "run"
    learning = ("--bind", address, "run=run", *TINY, "agent.warmup_steps=100000", "--console")
    acting = (
        "--learner",
        address,
        "task=pick_cube",
        *CAMERAS,
        "task.episode_steps=9999",
        "robot.realtime=true",
    )
    with (
        Process(tmp_path, "learner", *learning) as learner,
        Process(tmp_path, "actor", *acting, "--console") as actor,
    ):
        page, visitor = visit(console_url(actor)), Visitor(console_url(actor))
        wait_for(lambda: all(map(is_painted, page.locator("#cameras canvas").all())))
        expect(page.locator("#cameras figcaption")).to_have_text(["wrist · 32 × 32", "side · 48 × 32"])  # noqa: RUF001

        page.click("#pause")
        expect(page.locator("#status")).to_have_text("Paused from the console")
        time.sleep(0.5)
        steps = visitor.get("state")["steps"]
        time.sleep(1)
        assert visitor.get("state")["steps"] == steps

        def taken_over():
            episodes = list(robotrl.open_episodes(run))
            return episodes[0].actions[episodes[0].intervened] if episodes else np.zeros((0, 4))

        steer(page, "r", until=lambda: (taken_over()[:, 2] == 0.5).sum() >= 3)
        page.keyboard.up("r")
        assert not taken_over()[:, [0, 1, 3]].any()
        page.click("#steer")
        visitor.order("press", button="resume")
        page.click("#success")
        expect(page.locator("#episodes tr")).to_contain_text(["assisted"])
        wait_for(lambda: inspect_folder(run, check=False)["successful_episodes"] == 1)

        page.click("#episodes tr")
        wait_for(lambda: is_painted(page.locator("#replay canvas").first))
        page.click("#veto")
        expect(page.locator("#episodes tr")).to_contain_text(["failure"])
        wait_for(lambda: inspect_folder(run, check=False)["successful_episodes"] == 0)
        vetoed = next(robotrl.open_episodes(run))
        assert (vetoed.rewards.sum(), vetoed.success, vetoed.end_reason) == (0, False, "vetoed")

        page.click("#discard")
        wait_for(lambda: inspect_folder(run, check=False)["discarded_episodes"] == 1)
        page.close()

        page = visit(console_url(learner))
        expect(page.locator("#controls")).to_be_hidden()
        assert Visitor(console_url(learner)).order("press", button="pause") == 409
        page.locator("#episodes tr", has_text="failure").click()
        wait_for(lambda: is_painted(page.locator("#replay canvas").first))
        page.click("#grant")
        wait_for(lambda: next(robotrl.open_episodes(run)).rewards[-1] == 1)
    assert inspect_folder(run, check=True)["ok"]


def test_a_real_arm_is_armed_from_the_page_and_holds_when_the_steering_page_closes(
    visit, tmp_path, monkeypatch
):
    toy, task = Toy(tmp_path, monkeypatch), Path(__file__).parents[2] / "examples/lab_plugin/task.yaml"
    words = ("--config", task, "task.episode_steps=9999", "task.step_m=0.001", "--console", "--out", "demos")
    with Process(tmp_path, "record", *toy.robot, *words) as recorder:
        page, visitor = visit(console_url(recorder)), Visitor(console_url(recorder))
        expect(page.locator("#status")).to_contain_text("take over")
        steered = lambda: visitor.get("state")["steered"]  # noqa: E731
        steer_until = visitor.get("state")["steps"] + 3
        page.keyboard.press("Space")
        wait_for(steered)
        assert not {"recover", "command"} & set(toy.names())
        steer(
            page, "w", until=lambda: (page.click("#enable"), visitor.get("state")["steps"] > steer_until)[1]
        )
        page.close()
        wait_for(lambda: "went away" in str(visitor.get("state")["waiting"]))
        wait_for(lambda: toy.names()[-1] == "hold")
        calls = len(toy.names())
        time.sleep(1)
        assert len(toy.names()) == calls
        recorder.child.send_signal(signal.SIGINT)
        recorder.wait()
    assert {episode.end_reason for episode in robotrl.open_episodes(tmp_path / "demos")} == {"paused"}


def test_names_and_faults_that_hold_html_stay_text(visit):
    html = '<img src=x onerror="document.body.remove()"></script><b>bold</b>'
    spec = TaskSpec(html, (ObservationSpec(html, (1, 1, 3), "uint8"),), (-1.0,), (1.0,), action_names=(html,))
    tally, desk = Tally(spec), Desk()
    desk.waiting = html
    with closing(ConsoleServer(Board("actor", spec, tally, None, None), desk, None)) as server:
        for event in (
            Start([b"abc"], "online"),
            Step([b"abc"], pack_action([0]), 0.0),
            End("fault", None, html),
        ):
            tally.add(bytes(16), event)
        page = visit(server.url)
        for part in ("#task", "#status", "#keys", "#cameras figcaption"):
            expect(page.locator(part)).to_contain_text(html)
        expect(page.locator("#episodes td").nth(1)).to_have_attribute("title", html)
        assert page.locator("img").count() == page.locator("main b:not([id]), h1 b").count() == 0
