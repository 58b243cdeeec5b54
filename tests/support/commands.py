"""Running the `kernwright` command, and the commands that a manual page shows."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.io
import scipy.sparse

from kernwright.cli.main import main

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "kernwright"]
QUICK = ["--device", "cpu", "--threads", "1", "--no-sanitize"]


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments):
    """Through `main`, but in this process, which saves a second of imports."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    with (
        mock.patch.object(sys, "argv", ["kernwright", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit:
            code = exit.code or 0
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Ended(code, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def started(*arguments, **options):
    words = [*PROGRAM, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, **streams, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "the awaited event did not come"
        time.sleep(0.1)
    return found


def write_matrix(path, rows=60, seed=0):
    matrix = scipy.sparse.random_array((rows, rows), density=0.1, rng=np.random.default_rng(seed))
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite(path, matrix)
    return path


def follow_page(page, folder, section=None):
    """Run a page's `sh` and `python` blocks in order, as in a clone. Returns what they printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    text = (ROOT / "docs" / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    printed = ""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S):
        runner = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        ended = subprocess.run(
            [*runner, block], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert ended.returncode == 0, f"{block}\n{ended.stdout}\n{ended.stderr}"
        printed += ended.stdout
    return printed
