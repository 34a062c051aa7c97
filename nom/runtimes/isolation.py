"""Calling a function in a process of its own. A worker has the runtime imported already, so a call takes a few ms."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from nom.errors import ExecutionError, NomError
from nom.runtimes import worker
from nom.runtimes.catalog import RUNTIMES, Runtime, require_installed

_T = TypeVar("_T")
_REASON_LENGTH = 600


class _Worker:
    def __init__(self, runtime: Runtime) -> None:
        modules = ["nom.runtimes", *RUNTIMES[runtime].modules]
        self._process = subprocess.Popen(
            [sys.executable, worker.__file__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that stopping it stops its fork too
        )
        self._send(sys.path)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: worker.Job) -> tuple[int, bytes, bytes]:
        assert self._process.stdout
        watchdog = threading.Timer(job.timeout, self._process.kill) if job.timeout and not worker.CAN_FORK else None
        try:
            if watchdog:
                watchdog.start()
            self._send(tuple(job))
            answer: tuple[int, bytes, bytes] = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            return self._process.wait() or 1, b"", b""
        finally:
            if watchdog:
                watchdog.cancel()
        return answer

    def stop(self) -> None:
        with contextlib.suppress(OSError), self._process:
            if worker.CAN_FORK and self.is_alive:
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()


# By process, because a fork of the caller must not share its workers. Each thread takes a worker for itself.
_idle: defaultdict[tuple[int, str], list[_Worker]] = defaultdict(list)


@atexit.register
def _stop_workers() -> None:
    for runtime in RUNTIMES:
        for idle in _idle.pop((os.getpid(), runtime), []):
            idle.stop()


def _take_worker(runtime: Runtime) -> _Worker:
    with contextlib.suppress(IndexError):
        while not (idle := _idle[os.getpid(), runtime].pop()).is_alive:
            idle.stop()
        return idle
    return _Worker(runtime)


def call_isolated(runtime: Runtime, function: Callable[..., _T], *args: Any, timeout: float | None = None) -> _T:
    """`function(*args)` in a fresh process that has the caller's directory, environment and import path.

    The function must be importable by name, and its arguments and result picklable. A NomError that it raises is
    raised here. Any other error, a crash, or `timeout` seconds passing gives ExecutionError with the runtime's reason.
    """
    require_installed(runtime)
    job = worker.Job(pickle.dumps((function, args)), os.getcwd(), dict(os.environ), sys.path, timeout)
    helper, start = _take_worker(runtime), time.monotonic()
    try:
        status, outcome, log = helper.ask(job)
    except BaseException:
        helper.stop()
        raise
    if worker.CAN_FORK:
        _idle[os.getpid(), runtime].append(helper)
    else:
        helper.stop()
    title = RUNTIMES[runtime].title
    if status or not outcome:
        raise ExecutionError(_with_reason(f"{title} {_describe(status, time.monotonic() - start, timeout)}", log))
    value: _T
    succeeded, value = pickle.loads(outcome)
    if succeeded:
        return value
    if isinstance(value, NomError):
        raise value
    raise ExecutionError(_with_reason(f"{title} failed", log + f"\n{value}".encode(errors="replace")))


def _describe(status: int, seconds: float, timeout: float | None) -> str:
    if timeout and seconds >= timeout and (not worker.CAN_FORK or -status == signal.SIGALRM):
        return f"did not finish within {timeout:g} s"
    if status >= 0:
        return f"exited with status {status}"
    return f"crashed ({signal.strsignal(-status)})"


def _with_reason(message: str, log: bytes) -> str:
    lines = dict.fromkeys(" ".join(line.split()) for line in log.decode(errors="replace").splitlines())
    reason = "; ".join(line for line in lines if line and not line.startswith("INFO:"))
    reason = "".join(character if character.isprintable() else "?" for character in reason)  # it quotes tensor names
    if len(reason) > _REASON_LENGTH:
        reason = f"{reason[: _REASON_LENGTH // 2]} ... {reason[-_REASON_LENGTH // 2 :]}"
    return f"{message}: {reason}" if reason else message
