"""The report in Debian's Firefox, which lags behind Chromium.

Playwright can't drive that build, so these few commands of WebDriver BiDi are sent by hand.
"""

import json
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from tests.support import wait_for
from tests.views.conftest import require

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
OFFLINE = 'user_pref("network.dns.disabled", true); user_pref("network.proxy.type", 0);'
END, ENTER = "\ue010", "\ue007"


class Tab:
    def __init__(self, socket):
        self._socket, self.logged = socket, []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._id = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(60)))["type"] == "event":
            self.logged.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, path):
        self._send("browsingContext.navigate", context=self._id, url=path.as_uri(), wait="complete")

    def element(self, selector, holds="true"):
        """Waits until the selector's first match, `it`, is there and that expression holds."""
        script = f"((it) => it && ({holds}) && it)(document.querySelector({json.dumps(selector)}))"

        def found():
            where = {"target": {"context": self._id}, "awaitPromise": False}
            node = self._send("script.evaluate", expression=script, **where)["result"]
            return node["type"] == "node" and {"sharedId": node["sharedId"]}

        return wait_for(found, seconds=20, pause=0.05)

    def sees(self, selector):
        box = "it.getBoundingClientRect()"
        self.element(selector, f"{box}.height && {box}.top >= 0 && {box}.top < innerHeight")

    def click(self, selector):
        target = self.element(selector, "!it.scrollIntoView({block: 'center'})")
        origin = {"type": "element", "element": target}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        presses = [{"type": each, "button": 0} for each in ("pointerDown", "pointerUp")]
        self._act("pointer", [move, *presses])

    def press(self, key):
        self._act("key", [{"type": each, "value": key} for each in ("keyDown", "keyUp")])

    def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._send("input.performActions", context=self._id, actions=[source])


@pytest.fixture
def tab(tmp_path):
    require(FIREFOX, "Firefox")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(OFFLINE)
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as firefox:
        try:
            server = wait_for((profile / "WebDriverBiDiServer.json").read_text, pause=0.1)
            address = f"ws://127.0.0.1:{json.loads(server)['ws_port']}/session"
            with connect(address, proxy=None) as socket:
                yield Tab(socket)
        finally:
            firefox.terminate()


def test_a_reader_gets_from_the_bill_to_a_finding_and_back(tab, sample, tmp_path):
    copy = shutil.copytree(sample.folder, tmp_path / "sent on", ignore=shutil.ignore_patterns(".*"))
    tab.open(copy / "report.html")
    tab.element("body:not(.static)")
    tab.click(".bill summary")
    tab.sees(".bill [open] .rest")
    tab.click("[name=flagged]")
    tab.element("#count", f"it.textContent.endsWith('of {sample.totals['flagged']}.')")
    tab.click("#browser tbody a")
    tab.sees(".why")
    tab.click(".chart .cap")
    tab.sees(".finding.current .steps")
    tab.element(".chart", "!it.focus()")
    tab.press(END)
    tab.press(ENTER)
    tab.sees(".timeline li.current:last-child")
    tab.click(".back a")
    tab.element("#browser tbody a", "it === document.activeElement")
    assert tab.logged == []
