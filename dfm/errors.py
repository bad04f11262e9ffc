"""The errors that users are meant to read."""

from dataclasses import dataclass


class DfmError(Exception):
    """Something stopped the work. The message names the cause, in one line."""


class InputError(DfmError, ValueError):
    """A manifest, setting, image or store cannot be used as it was given."""


class ImageError(InputError):
    """One image is missing or unusable. In a sweep this costs its row or column."""


class AbsentImageError(ImageError):
    """An image's file cannot be had. The fault may be the machine's, such as a missing mount."""


class UserCodeError(DfmError):
    """A user's stage or matcher fails on everything. The message ends with its traceback."""


@dataclass(frozen=True)
class Fault:
    """How a user's code failed on one image or pair."""

    who: str  # such as "your descriptor mine:Hog"
    what: str  # goes on from that, as in "raised KeyError: 3"
    traceback: str = ""  # empty if it raised nothing
    breaks_contract: bool = False  # it returned something that dfm cannot use

    def __str__(self) -> str:
        return f"{self.who} {self.what}"

    def as_error(self, heading: str) -> DfmError:
        """For a fault that stops the run."""
        kind = InputError if self.breaks_contract else UserCodeError
        return kind(f"{heading}: {self}\n{self.traceback}".strip())


class StageFaultError(ImageError):
    """A user's code failed on one image. The next run tries that image again."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class StoppedError(DfmError):
    """A sweep ended with work left, which a resume takes up."""


class OutOfTimeError(StoppedError):
    """A sweep reached the time limit that it was given."""


class OutageError(StoppedError):
    """The server that holds the images or the store cannot be reached."""


class DamagedStoreError(DfmError):
    """Part of a store is missing or fails its checksum."""


class SkippedError(InputError):
    """A figure needs pairs that a config skipped."""


class MaskedError(InputError):
    """A figure needs pairs that a selection has masked."""
