"""The errors that users are meant to read."""


class DfmError(Exception):
    """Something stopped the work. The message names the cause, in one line."""


class InputError(DfmError, ValueError):
    """A manifest, setting, image or store cannot be used as it was given."""


class ImageError(InputError):
    """One image is missing or unusable. In a sweep this costs its row or column."""


class AbsentImageError(ImageError):
    """An image's file cannot be had. The fault may be the machine's, such as a missing mount."""


class MatcherError(DfmError):
    """A user's matcher fails on everything. The message ends with its traceback."""


class StoppedError(DfmError):
    """A sweep ended with work left, which a resume takes up."""


class OutOfTimeError(StoppedError):
    """A sweep reached the time limit that it was given."""


class DamagedStoreError(DfmError):
    """Part of a store is missing or fails its checksum."""


class SkippedError(InputError):
    """A figure needs pairs that a config skipped."""


class MaskedError(InputError):
    """A figure needs pairs that a selection has masked."""
