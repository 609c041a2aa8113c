"""A served round, and a rater at a real Chromium."""

import io
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from made.processes import COMMAND

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


def find_chromium():
    return shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@contextmanager
def serving(folder, *raters, port=0, options=()):
    """Run ``serve``. Yield its process, with what it has printed as ``said``, and each rater's link."""
    arguments = ["serve", folder, "--port", port, *(f"--rater={rater}" for rater in raters), *options]
    printing = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **printing) as process:
        try:
            process.said = ""
            while "until you stop it" not in process.said:
                line = process.stdout.readline()
                assert line, process.said
                process.said += line
            yield process, dict(re.findall(r"^(.+): (http\S+)$", process.said, re.MULTILINE))
        finally:
            process.kill()


class Rater:
    """One tab. ``problems`` has the page's errors, and ``addresses`` all that it has asked for."""

    def __init__(self, context, address):
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.problems = []
        self.addresses = []
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.on("console", lambda line: line.type == "error" and self.problems.append(line.text))
        self.page.on("request", lambda request: self.addresses.append(request.url))
        self.page.goto(address)
        self.begin()

    def begin(self):
        if self.page.locator("#help").is_visible():
            self.page.click("#close-help")
        self.ready()

    def sees(self, name, text):
        expect(self.page.locator(f"#{name}")).to_contain_text(text)

    def text(self, name):
        return self.page.text_content(f"#{name}")

    def ready(self, case=None):
        """Wait until a key would grade the case."""
        if case:
            self.sees("title", f"Case {case} of")
        expect(self.page.locator("#answers")).to_have_attribute("aria-busy", "false")

    def sharp(self):
        self.page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
        expect(self.page.locator("#stage")).to_have_attribute("aria-busy", "false")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def grade(self, key, then):
        """Press a key, and wait for the case of that number."""
        self.press(key)
        self.ready(then)

    def comment(self, text):
        self.page.click("#comment")
        self.page.keyboard.type(text)
        self.press("Enter")

    def pixels(self, name="stage"):
        self.sharp()
        return np.asarray(Image.open(io.BytesIO(self.page.locator(f"#{name}").screenshot())).convert("RGB")).astype(int)

    def save_file(self, path):
        with self.page.expect_download() as download:
            self.page.click("#save-file")
        download.value.save_as(path)
        return path
