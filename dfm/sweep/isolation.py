"""A user's code in processes of its own, so that whatever it does costs only one image."""

import os
import signal
import subprocess
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from multiprocessing import Pipe
from typing import Any

import psutil

from dfm.errors import Fault
from dfm.methods.users.calls import fit
from dfm.methods.users.program import Calls, Function, Instance

# How long a call may take, unless the class has a `time_limit`. Networks take under a second an
# image, but their first call may load or compile something, and their constructor download it.
START_SECONDS, FIRST_CALL_SECONDS, CALL_SECONDS = 600, 60, 30
SLOWEST_FACTOR = 20  # times the slowest call so far, so that a slow class needs no setting
MEMORY_SHARE = 1 / 3  # of what is free, for one call: two at once still leave the workers alive
LOOK_SECONDS = 0.1
MOST_OBJECTS = 8  # that a worker keeps alive: all five stages of one config, and some of the last


class _LostError(Exception):
    """The process has ended, or has been ended."""

    def __init__(self, summary: str, *, overran: bool = False) -> None:
        self.summary, self.overran = summary, overran


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        # Not through multiprocessing, which refuses children to Dask's daemonic workers.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "dfm.sweep.user_process", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"},
        )
        theirs.close()
        self.end = weakref.finalize(self, _end, self._child)
        self.used: set[Function] = set()  # the functions that have been called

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


def run_isolated(
    run_id: str | None, instance: Instance, function: Function, each: Calls
) -> list[Any]:
    """A runner for `Program`. Each run makes its objects anew, since their code may be edited."""
    return _object_of(run_id, instance).call_each(function, each)


@lru_cache(maxsize=MOST_OBJECTS)
def _object_of(run_id: str | None, instance: Instance) -> "_IsolatedObject":
    return _IsolatedObject(instance)


class _IsolatedObject:
    """Each thread that calls it gets a process, which is kept for later calls."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._name = instance, instance.reference.name
        traits = instance.reference.traits()
        self._given_limit = traits.time_limit
        self._slowest: dict[Function, float] = defaultdict(lambda: traits.pair_seconds or 0)
        self._idle: list[_Process] = []
        self._good_call: dict[Function, Sequence[Any]] = {}

    def call_each(self, function: Function, calls: Calls) -> list[Any]:
        answers: list[Any] = []
        one_by_one = False
        while len(answers) < len(calls):
            try:
                self._run(function, calls[len(answers) :], answers, one_by_one=one_by_one)
            except _LostError as loss:
                # Answers come in batches, so the call at fault is only known on a second try. That
                # also clears a call whose process was killed from outside.
                is_last = len(answers) == len(calls) - 1
                if one_by_one or (loss.overran and is_last):
                    answers.append(Fault(self._instance.who, loss.summary))
                one_by_one = True
        good = [n for n, answer in enumerate(answers) if not isinstance(answer, Fault)]
        if len(good) < len(answers):
            self._check_still_works(function)
        elif good:
            self._good_call[function] = calls[0]
        return answers

    def _check_still_works(self, function: Function) -> None:
        """A fault is an image's own only if the code still manages what it managed before."""
        if function not in self._good_call:
            return
        answers: list[Any] = []
        try:
            self._run(function, [self._good_call[function]], answers)
        except _LostError as loss:
            answers.append(Fault(self._instance.who, loss.summary))
        if isinstance(answers[0], Fault):
            raise answers[0].as_error(f"{self._name} has stopped working")

    def _run(
        self,
        function: Function,
        calls: Sequence[Any],
        answers: list[Any],
        *,
        one_by_one: bool = False,
    ) -> None:
        """Append to the `answers`, until all calls have one or the process is lost."""
        process, left = self._take_process(), len(calls)
        least = CALL_SECONDS if function in process.used else FIRST_CALL_SECONDS
        limit = self._given_limit or max(least, SLOWEST_FACTOR * self._slowest[function])
        if function is fit:
            limit = max(limit, START_SECONDS)
        process.send(function, calls, 0 if one_by_one else LOOK_SECONDS, limit)
        while left:
            began = time.monotonic()
            batch = process.receive(limit + LOOK_SECONDS)
            self._slowest[function] = max(self._slowest[function], time.monotonic() - began)
            for answer in batch:
                if isinstance(answer, OSError):
                    raise answer
            answers += batch
            left -= len(batch)
        process.used.add(function)
        self._idle.append(process)

    def _take_process(self) -> _Process:
        with suppress(IndexError):
            return self._idle.pop()
        process, limit = _Process(), max(START_SECONDS, self._given_limit or 0)
        try:
            process.send(self._instance, limit)
            (answer,) = process.receive(limit)
        except _LostError as loss:
            answer = Fault(self._instance.who, loss.summary)
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, Fault):
            raise answer.as_error(f"{self._name} cannot be started")
        return process
