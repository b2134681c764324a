"""Headless Chromium, driven through its DevTools protocol over a pair of pipes."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from stage.harness import until

PROGRAM = shutil.which("chromium")
_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --remote-debugging-pipe""".split()  # noqa: SIM905


class Page:
    def __init__(self, process):
        self._process, self._ids, self._unread = process, itertools.count(1), b""
        self._session = {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while True:
            while b"\0" not in self._unread:
                more = self._process.stdout.read(1 << 20)
                assert more, "the browser has gone"
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            if (message := json.loads(text)).get("id") == request["id"]:
                assert "error" not in message, message
                return message["result"]
            self.events.append(message)

    def __call__(self, expression):
        """Its value in the page."""
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, file, width=1240, height=2400):
        """Returns once the report's charts are drawn."""
        self.events.clear()
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=file.as_uri())
        until(lambda: self("!!document.querySelector('#memory canvas')") or self.problems())

    def problems(self):
        """Exceptions, the console's errors, and requests for anything but files."""
        kinds = ("Runtime.exceptionThrown", "Log.entryAdded", "Network.requestWillBeSent")
        found = [event["params"] for event in self.events if event.get("method") in kinds]
        found = [x for x in found if x.get("entry", {}).get("level") != "warning"]
        return [x for x in found if not x.get("request", {}).get("url", "").startswith("file:")]

    def mouse(self, action, x, y):
        button = {"button": "left", "clickCount": 1} if action != "Moved" else {}
        self.call("Input.dispatchMouseEvent", type=f"mouse{action}", x=x, y=y, **button)


@contextmanager
def browser(profile):
    flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    # It reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        yield Page(process)
