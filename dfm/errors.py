"""The errors that users are meant to read."""


class DfmError(Exception):
    """Something stopped the work. The message names the cause, in one line."""


class InputError(DfmError, ValueError):
    """A manifest, setting, image or store cannot be used as it was given."""


class ImageError(InputError):
    """One image is missing or unusable. In a sweep this costs its row or column."""


class DamagedStoreError(DfmError):
    """Part of a store is missing or fails its checksum."""
