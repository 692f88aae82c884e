"""A command's console, through HTTP and through Chromium."""

import http.client
import json
import os
import re
import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from support.commands import wait_for

# Without these Chromium calls home.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def console_url(process):
    return wait_for(lambda: re.search(r"the console is at (\S+)", process.output))[1]


class Visitor:
    def __init__(self, url):
        self.host, self.token = urlsplit(url).netloc, url.partition("token=")[2]

    def request(self, path, body=None, **headers):
        headers = {k: v for k, v in {"Authorization": f"Bearer {self.token}", **headers}.items() if v}
        with closing(http.client.HTTPConnection(self.host, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def get(self, path):
        status, body = self.request(f"/api/{path}")
        assert status == 200, body
        return json.loads(body)

    def order(self, kind, **values):
        return self.request("/api/order", json.dumps({"type": kind, **values}))[0]


@contextmanager
def browser():
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "install Chromium, or name it in $CHROMIUM"
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=QUIET)) as chromium,
    ):
        yield chromium
