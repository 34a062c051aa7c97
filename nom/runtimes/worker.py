"""The child process: imports one runtime, then runs each job in a fork of itself.

It reads pickled jobs from stdin and answers each on stdout. It is run as a script and imports nothing of nom.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import signal
import sys
import tempfile
from typing import IO, Any, NamedTuple

_LOG_BYTES = 2**14
CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"  # macOS's own libraries do not survive a fork


class Job(NamedTuple):
    call: bytes  # a pickled function and its arguments
    directory: str
    environment: dict[str, str]
    path: list[str]
    timeout: float | None


def _perform(job: Job, result: IO[bytes]) -> None:
    os.chdir(job.directory)
    for name in os.environ.keys() - job.environment.keys():
        del os.environ[name]
    os.environ.update(job.environment)
    sys.path[:] = job.path
    try:
        function, arguments = pickle.loads(job.call)
        outcome = pickle.dumps((True, function(*arguments)))
    except Exception as error:
        is_own = any(base.__module__ == "nom.errors" for base in type(error).__mro__)
        outcome = pickle.dumps((False, error if is_own else str(error) or type(error).__name__))
    result.write(outcome)
    result.flush()
    sys.stdout.flush()


def _in_fork(job: Job, result: IO[bytes], log: IO[bytes]) -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        _redirect_output(log)
        signal.setitimer(signal.ITIMER_REAL, job.timeout or 0)
        _perform(job, result)
        os._exit(0)
    finally:
        os._exit(1)


def _redirect_output(log: IO[bytes]) -> None:
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)


def _answer(job: Job) -> tuple[int, bytes, bytes]:
    """The exit status, the pickled outcome if there is one, and the end of what the job printed."""
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as log:
        status = 0
        if CAN_FORK:
            status = _in_fork(job, result, log)
        else:
            _redirect_output(log)
            _perform(job, result)
        result.seek(0)
        log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return status, result.read(), log.read()


def serve(modules: list[str]) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path[:] = pickle.load(sys.stdin.buffer)
    for module in modules:
        with contextlib.suppress(Exception):  # the job meets the same error, and reports it
            importlib.import_module(module)
    if CAN_FORK:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            answer: Any = _answer(Job(*pickle.load(sys.stdin.buffer)))
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1:])
