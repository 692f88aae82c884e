"""Chromium answers which of two clips is better."""

import re

import pytest
from playwright.sync_api import expect

from robotrl.storage.answers import read_answers
from support.commands import LAMP, TINY, Process, free_address, succeed, wait_for
from support.console import Visitor, browser, console_url
from support.rewards import lamp_episodes

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def page():
    troubles = []
    with browser() as chromium:
        page = chromium.new_page()
        page.on("pageerror", lambda error: troubles.append(error))
        yield page
    assert troubles == []


def answer(page, folder, act):
    """The page ignores a press that comes too soon after a new pair."""
    before = len(read_answers(folder))
    expect(page.locator("#comparing-note")).to_have_text(f"{before} answered")
    expect(page.locator("#clips")).to_be_visible()
    page.wait_for_timeout(400)
    act()
    return wait_for(lambda: read_answers(folder)[before:])[0].first


def test_mouse_and_keyboard_answer_a_kill_loses_none_and_a_run_goes_on_asking(page, tmp_path):
    lamp_episodes(tmp_path / "data", 4, 4)
    words = "reward", "train", "data", "--by", "preferences", "--out", "reward", "--pairs", 7, "--updates", 2
    out = tmp_path / "reward"
    with Process(tmp_path, *words) as asking:
        page.goto(console_url(asking))
        expect(page.locator("#live")).to_be_hidden()
        clicks = ("#prefer-first", "#prefer-neither", "#second-clip")
        assert [answer(page, out, lambda at=at: page.click(at)) for at in clicks] == [1, 0.5, 0]
        expect(page.locator("#comparing-note")).to_have_text("3 answered")
        colours = "c => new Set(c.getContext('2d').getImageData(0, 0, c.width, c.height).data).size"
        assert page.locator("#first-clip canvas").evaluate(colours) > 3
        asking.kill()
        asking.start()
        page.goto(url := console_url(asking, 1))
        assert Visitor(url).order("prefer", question="an earlier one", first=1) == 409
        assert [answer(page, out, lambda k=k: page.keyboard.press(k)) for k in "201"] == [0, 0.5, 1]
        page.locator("#prefer-second").focus()
        assert answer(page, out, lambda: page.locator("#prefer-second").press("Enter")) == 0
        assert asking.wait() == 0 and "you answered 7 pairs" in asking.output
    assert {given.labelled_by for given in read_answers(out)} == {"human"}

    address, refits = free_address(), ("refit.interval=20", "refit.updates=2", "refit.pairs=2")
    learning = "--console", "--bind", address, "run=run", "reward_model=reward", *refits, *TINY
    with Process(tmp_path, "learner", *learning) as learner:
        succeed("actor", "--learner", address, "--spool", tmp_path / "spool", *LAMP, "steps=45")
        page.goto(console_url(learner))
        assert answer(page, tmp_path / "run/reward", lambda: page.keyboard.press("2")) == 0
        page.locator("#episodes tr").first.click()
        page.click("#veto")
        expect(page.locator("#episodes tr").first).to_have_text(re.compile("operator"))
