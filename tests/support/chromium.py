"""A headless Chromium from the system's binaries."""

import os
import re
import shutil
import subprocess
import tempfile

_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--no-startup-window",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--log-level=3",
    "--remote-debugging-port=0",
]


def program():
    return os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")


class Chromium:
    def __init__(self):
        self._profile = tempfile.TemporaryDirectory(prefix="onceward-chromium-", ignore_cleanup_errors=True)
        command = [program(), *_FLAGS, f"--user-data-dir={self._profile.name}"]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def wait_for_address(self):
        # The pipe is then closed, because nobody reads the rest, and a full pipe would stop the browser.
        with self._process.stderr as log:
            return re.search(r"ws://\S+", next(line for line in log if "DevTools listening" in line)).group()

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._profile.cleanup()
