"""How a worker loads an image, and tells a fault of the image from one of its own machine."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dfm.data import images
from dfm.data.images import Grey
from dfm.data.manifest import Entry
from dfm.data.names import some_of
from dfm.errors import AbsentImageError, InputError
from dfm.methods.contracts import Failure
from dfm.methods.image_values import SourceImage
from dfm.store.schema import READING_VERSION, Outcome

STAMP_DIGITS = 15  # hexadecimal: they fit a signed integer of 64 bits


@dataclass(frozen=True)
class ImageFile:
    """A row of the manifest, with what the driver knows of its file."""

    entry: Entry
    digest: str  # that it must have; "" if any will do
    must_exist: bool  # if it does not, that is no result, and its pairs stay pending
    pack: int = 0  # where a store keeps its shared results

    def pinned(self) -> "ImageFile":
        """With the digest that it has now, if it has none yet and can be read."""
        with suppress(OSError):  # `read` reports it
            return replace(self, digest=self.digest or images.file_digest(self.entry.path))
        return self

    def source_image(self) -> SourceImage:
        entry = self.entry
        content = READING_VERSION, self.digest, entry.box, entry.points, entry.detect
        stamp = int(hashlib.sha256(repr(content).encode()).hexdigest()[:STAMP_DIGITS], 16)
        return SourceImage(
            label=entry.label,
            read=self.read,
            colours=entry.path,
            box=entry.box,
            points=entry.points,
            detect=entry.detect,
            address=(self.pack, stamp),
        )

    def read(self) -> Grey:
        """A fault of the image is an ImageError, and one of the machine an OSError."""
        try:
            content = images.read_bytes(self.entry.path)
        except AbsentImageError as error:
            if self.must_exist:
                raise out_of_reach_error(self.entry, error) from error
            raise
        except OSError as error:
            raise out_of_reach_error(self.entry, error.strerror) from error
        if not self.digest:
            raise out_of_reach_error(self.entry, "it was not there a moment ago")
        if images.digest(content) != self.digest:
            raise changed_images_error([self.entry.label])
        return images.decode(content, self.entry.label)


class OpenedFiles:
    """The images of one task."""

    def __init__(self, files: Mapping[int, ImageFile]) -> None:
        pinned = {row: file.pinned() for row, file in files.items()}
        self.images = {row: file.source_image() for row, file in pinned.items()}
        self._digests = {self.images[row]: file.digest for row, file in pinned.items()}

    def outcome(self, image: SourceImage, failure: Failure | None) -> Outcome:
        return Outcome(self._digests[image], image.pixels_sha256, str(failure or ""))


def worker_name() -> str:
    from distributed import get_worker

    try:
        return f"worker {get_worker().address}"
    except ValueError:
        return "this process"


def changed_images_error(labels: Sequence[str]) -> InputError:
    return InputError(
        f"{some_of(labels)} changed since the store was made: "
        "restore the original, or repeat the run with --update"
    )


def out_of_reach_error(entry: Entry, reason: object) -> OSError:
    return OSError(
        f"{worker_name()} cannot read {entry.path} ({reason}): "
        "restore or mount the images, or give their folder as --data"
    )
