"""Drives the chat page in headless Chromium, as its user would."""

import json
import os
import shutil
from contextlib import contextmanager
from unittest import mock

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from served import wait_until

FLAGS = [
    "--headless",
    "--window-size=900,700",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-sandbox",  # it cannot have one as root, or in most containers
    # It reaches nothing but the loopback address.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.fail("install chromium and chromium-driver, as `make test` does", pytrace=False)
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given a driver's path, Selenium never starts its manager, which downloads and reports.
    with mock.patch.dict(os.environ, SE_OFFLINE="true", SE_AVOID_STATS="true", no_proxy="*"):
        os.environ.pop("SE_CHROMEDRIVER", None)
        browser = webdriver.Chrome(options, webdriver.ChromeService(driver))
    with browser:
        yield browser


class Page:
    """A fresh visit, with nothing stored."""

    def __init__(self, browser, url):
        self.browser = browser
        browser.get("about:blank")
        browser.execute_cdp_cmd(
            "Storage.clearDataForOrigin", {"origin": url, "storageTypes": "all"}
        )
        self.requests()
        self.complaints()
        browser.get(url)

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def shown(self, selector):
        """Waits for a match to be visible, and gives the last."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].findLast(e => e.checkVisibility())"
        )
        return wait_until(lambda: self.browser.execute_script(script, selector))

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def choose(self, model):
        self.shown("#model").find_element(By.CSS_SELECTOR, f'[value="{model}"]').click()

    def set(self, **settings):
        self.shown("#show-settings").click()
        for name, value in settings.items():
            self.shown(f"#{name}").clear()
            self.shown(f"#{name}").send_keys(str(value))
        self.shown("#show-settings").click()

    def send(self, text):
        self.shown("#prompt").click()
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})
        self.press(Keys.ENTER)

    def ask(self, text):
        """Gives the reply's element once it is whole."""
        before = len(self.all(".turn"))
        self.send(text)
        problem = self.all("#problem")[0]
        wait_until(lambda: len(self.all(".turn[aria-busy=false]")) > before or problem.text)
        assert not problem.text
        return self.all(".answer")[-1]

    def requests(self):
        """Those since the last call."""
        events = (json.loads(e["message"])["message"] for e in self.browser.get_log("performance"))
        return [
            e["params"]["request"] for e in events if e["method"] == "Network.requestWillBeSent"
        ]

    def last_chat(self):
        return json.loads(
            [each for each in self.requests() if each["method"] == "POST"][-1]["postData"]
        )

    def complaints(self):
        """The console since the last call: exceptions, failed loads and breaches of the policy."""
        return [entry["message"] for entry in self.browser.get_log("browser")]
