"""How a worker loads an image, and tells a fault of the image from one of its own machine."""

from collections.abc import Sequence
from dataclasses import dataclass

from dfm.data import images
from dfm.data.manifest import Entry
from dfm.data.names import some_of
from dfm.errors import AbsentImageError, ImageError, InputError
from dfm.faces.face import Face
from dfm.methods.locating import locate
from dfm.named_arrays import Arrays
from dfm.store.images import Outcome


@dataclass(frozen=True)
class ImageFile:
    """A row of the manifest, with what the driver knows of its file."""

    entry: Entry
    digest: str  # that it must have; "" if any will do
    must_exist: bool  # if it does not, that is no result, and its pairs stay pending


def worker_name() -> str:
    from distributed import get_worker

    try:
        return f"worker {get_worker().address}"
    except ValueError:
        return "this process"


def changed_images_error(labels: Sequence[str]) -> InputError:
    return InputError(
        f"{some_of(labels)} changed since the store was made: "
        "restore the original, or use a new store"
    )


def out_of_reach_error(entry: Entry, reason: object) -> OSError:
    return OSError(
        f"{worker_name()} cannot read {entry.path} ({reason}): "
        "restore or mount the images, or give their folder as --data"
    )


def load_face(file: ImageFile, model: Arrays | None) -> tuple[Face | None, Outcome]:
    """No face if the image fails. A fault of the machine is an OSError."""
    entry, digest, picture = file.entry, "", ""
    try:
        content = images.read_bytes(entry.path)
        digest = images.digest(content)
        if file.digest and digest != file.digest:
            raise changed_images_error([entry.label])
        pixels = images.decode(content, entry.label)
        picture = images.pixel_digest(pixels)
        return locate(pixels, entry, model), Outcome(digest, picture)
    except ImageError as error:
        if file.must_exist and isinstance(error, AbsentImageError):
            raise out_of_reach_error(entry, error) from error
        return None, Outcome(digest, picture, str(error))
    except OSError as error:
        raise out_of_reach_error(entry, error.strerror) from error
