"""A user's matcher in processes of its own, so that whatever it does costs only one image."""

import os
import signal
import subprocess
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from typing import Any

import cloudpickle
import psutil
from numpy.typing import NDArray

from dfm.errors import MatcherError
from dfm.faces.face import Face
from dfm.methods.base import Fault
from dfm.methods.plugins import FeaturePairs, LocalRunner, MatcherFaultError, Plugin

# How long a call may take, unless the matcher has a `time_limit`. Networks take under a second an
# image, but their first call may load or compile something, and their constructor download it.
START_SECONDS, FIRST_CALL_SECONDS, CALL_SECONDS = 600, 60, 30
SLOWEST_FACTOR = 20  # times the slowest call so far, so that a slow matcher needs no setting
MEMORY_SHARE = 1 / 3  # of what is free, for one call: two at once still leave the workers alive
LOOK_SECONDS = 0.1


class _LostError(Exception):
    """The process has ended, or has been ended."""

    def __init__(self, summary: str, *, overran: bool = False) -> None:
        self.fault, self.overran = Fault(summary), overran


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        # Not through multiprocessing, which refuses children to Dask's daemonic workers.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "dfm.sweep.matcher_process", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"},
        )
        theirs.close()
        self.end = weakref.finalize(self, _end, self._child)
        self.used: set[str] = set()  # the functions that have been called

    def send(self, *request: Any) -> None:
        with suppress(ConnectionError):  # `receive` says how it ended
            self._connection.send(request)

    def receive(self, limit: float) -> list[Any]:
        began, most_bytes = time.monotonic(), None
        while not self._connection.poll(LOOK_SECONDS) and self._child.poll() is None:
            if time.monotonic() - began > limit:
                self.end()
                raise _LostError(f"took over its time_limit of {limit:.0f} s", overran=True)
            held = psutil.Process(self._child.pid).memory_info().rss
            most_bytes = most_bytes or held + MEMORY_SHARE * _free_bytes()
            if held > most_bytes:
                self.end()
                raise _LostError("kept taking more memory", overran=True)
        with suppress(EOFError, OSError):
            if self._connection.poll():
                return list(self._connection.recv())
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        self.end()
        status = self._child.returncode
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise _LostError(f"ended its process ({how})")


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    child.wait()


def _free_bytes() -> int:
    from distributed.system import MEMORY_LIMIT  # a batch job's share of the node

    return int(min(psutil.virtual_memory().available, MEMORY_LIMIT))


class IsolatedRunner:
    """Each thread that calls it gets a process, which is kept for later calls."""

    def __init__(self, plugin: Plugin) -> None:
        self._name = plugin.name
        self._given_limit = getattr(plugin.matcher_type, "time_limit", None)
        self._slowest = defaultdict(float, score=plugin.pair_seconds)  # seconds, by function
        self._factory = cloudpickle.dumps(
            partial(LocalRunner, plugin.matcher_type, dict(plugin.settings))
        )
        self._idle: list[_Process] = []
        self._good_call: dict[str, Sequence[Any]] = {}

    def prepare(self, face: Face) -> NDArray[Any] | None:
        (answer,) = self._call_each("prepare", [(face,)])
        if isinstance(answer, Fault):
            raise MatcherFaultError(answer)
        features: NDArray[Any] | None = answer
        return features

    def scores(self, pairs: FeaturePairs) -> list[float | Fault]:
        return self._call_each("score", pairs)

    def source_digests(self) -> dict[str, str]:
        (answer,) = self._call_each("source_digests", [()])
        if isinstance(answer, Fault):
            raise matcher_error(f"{self._name} has stopped working", answer)
        return dict(answer)

    def _call_each(self, name: str, calls: Sequence[Sequence[Any]]) -> list[Any]:
        answers: list[Any] = []
        one_by_one = False
        while len(answers) < len(calls):
            try:
                self._run(name, calls[len(answers) :], answers, one_by_one=one_by_one)
            except _LostError as loss:
                # Answers come in batches, so the call at fault is only known on a second try. That
                # also clears a call whose process was killed from outside.
                is_last = len(answers) == len(calls) - 1
                if one_by_one or (loss.overran and is_last):
                    answers.append(loss.fault)
                one_by_one = True
        good = [n for n, answer in enumerate(answers) if not isinstance(answer, Fault)]
        if len(good) < len(answers):
            self._check_still_works(name)
        elif good:
            self._good_call[name] = calls[0]
        return answers

    def _check_still_works(self, name: str) -> None:
        """A fault is an image's own only if the matcher still manages what it managed before."""
        if name not in self._good_call:
            return
        answers: list[Any] = []
        try:
            self._run(name, [self._good_call[name]], answers)
        except _LostError as loss:
            answers.append(loss.fault)
        if isinstance(answers[0], Fault):
            raise matcher_error(f"{self._name} has stopped working", answers[0])

    def _run(
        self, name: str, calls: Sequence[Any], answers: list[Any], *, one_by_one: bool = False
    ) -> None:
        """Append to the `answers`, until all calls have one or the process is lost."""
        process, left = self._take_process(), len(calls)
        least = CALL_SECONDS if name in process.used else FIRST_CALL_SECONDS
        limit = self._given_limit or max(least, SLOWEST_FACTOR * self._slowest[name])
        process.send(name, calls, 0 if one_by_one else LOOK_SECONDS, limit)
        while left:
            began = time.monotonic()
            batch = process.receive(limit + LOOK_SECONDS)
            self._slowest[name] = max(self._slowest[name], time.monotonic() - began)
            for answer in batch:
                if isinstance(answer, OSError):
                    raise answer
            answers += batch
            left -= len(batch)
        process.used.add(name)
        self._idle.append(process)

    def _take_process(self) -> _Process:
        with suppress(IndexError):
            return self._idle.pop()
        process, limit = _Process(), max(START_SECONDS, self._given_limit or 0)
        try:
            process.send("start", [(self._factory,)], 0, limit)
            (answer,) = process.receive(limit)
        except _LostError as loss:
            answer = loss.fault
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, Fault):
            raise matcher_error(f"{self._name} cannot be started", answer)
        return process


def matcher_error(what: str, fault: Fault) -> MatcherError:
    return MatcherError(f"{what}: it {fault.summary}\n{fault.traceback}".strip())
