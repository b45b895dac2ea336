"""`stackwire design --web`, with a real browser."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
import urllib3
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, ChromeService, Keys

from harness.polling import eventually
from tests.support.project import COMMAND, instance, web

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
# The terminal is drawn on a canvas, so the test reads what the page's WebSocket receives.
RECORDER = """
window.received = "";
window.WebSocket = class extends WebSocket {
  constructor(...args) {
    super(...args);
    this.addEventListener("message", async ({data}) => {
      const text = await new Blob([data]).text();
      window.received += text;
    });
  }
};
"""


@contextmanager
def served(project):
    command = [COMMAND, "design", project.folder, "--web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@pytest.fixture
def browser(tmp_path):
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "--headless",
        "--window-size=1500,900",
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={tmp_path / 'browser'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(flag)
    with Chrome(options, ChromeService(driver)) as chrome:
        chrome.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": RECORDER})
        yield chrome


def test_only_the_printed_url_is_served(project):
    def status(address, **headers):
        return urllib3.request("GET", address, headers=headers, preload_content=False).status

    with served(project.write(cluster=instance("k8s.existing-cluster"))) as (process, url):
        origin = f"http://{urlsplit(url).netloc}"
        listening = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        assert status(url) == 200
        assert status(f"{url}ws", **WEBSOCKET, Origin=origin) == 101
        assert status(f"{url}ws", **WEBSOCKET, Origin="http://example.com") == 403
        assert status(url, Host="example.com") == 403
        for path in ("/", "/ws", "/wrong/", "/wrong/ws", "/static/js/textual.js"):
            assert status(origin + path, **WEBSOCKET) == 403


@pytest.mark.node
@pytest.mark.heavy("designer")
def test_a_browser_edits_the_graph_and_opens_a_shell_in_a_pod(app, browser):
    def after(words, *keys):
        eventually(lambda: words in browser.execute_script("return window.received"), 120)
        ActionChains(browser).send_keys(*keys).perform()

    app.write(api=web()).run()
    with served(app) as (_, url):
        browser.get(url)
        after("1/1", "/api", Keys.ENTER)
        after("Pods", "D")
        after("api-2", "u", "/api", Keys.ENTER, "t")
        after("/ #", "echo $((6 * 7))nd", Keys.ENTER)
        after("42nd")
        loaded = browser.execute_script("return performance.getEntries().map(each => each.name)")
        assert any(name.startswith(f"{url}static/") for name in loaded)
