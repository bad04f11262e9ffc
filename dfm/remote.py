"""Paths on S3, and the faults of networks."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from dfm.errors import InputError, OutageError

S3 = "s3://"
OUTAGES = (errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)
SPECIAL = ("::", "?versionId=")  # fsspec and s3fs take these in a name as instructions
SERVER_FAULT = 500  # the least status of HTTP that says nothing against the request


def is_remote(path: object) -> bool:
    return str(path).startswith(S3)


def as_path(name: str | os.PathLike[str]) -> Path:
    """For S3, an object with the methods of a path."""
    text = str(name) if is_remote(name) else os.fspath(name)
    if not text.partition("://")[0].isalnum() or "://" not in text:
        return Path(os.path.expanduser(text))  # noqa: PTH111  (it accepts an unknown user)
    if not is_remote(text):
        raise InputError(f"{text}: give a path, or s3://BUCKET/PREFIX")
    if not _bucket(text):
        raise InputError(f"{text} names no bucket")
    if special := next((part for part in SPECIAL if part in text), ""):
        raise InputError(f"{text} cannot be addressed on S3, since it holds '{special}': rename it")
    if not (find_spec("s3fs") and find_spec("upath")):
        raise InputError(f"{text} needs the extra: pip install '.[s3]' in dfm's checkout")
    from upath import UPath

    # Others write meanwhile, so nothing that was listed or read may be remembered.
    return cast(Path, UPath(text.rstrip("/"), use_listings_cache=False, default_cache_type="none"))


def reached_path(name: str | os.PathLike[str]) -> Path:
    """An absolute path. If it is on S3, its server answers and accepts the user's keys."""
    path = as_path(name)
    if not is_remote(path):
        return path.resolve()
    try:
        if not (path.exists() or _may_have_bucket(path)):
            raise InputError(f"{name}: there is no bucket {_bucket(path)}")
    except PermissionError as error:  # whose message may be no more than "Forbidden"
        raise OutageError(f"cannot reach {name}: {error}; check the AWS keys") from error
    except io_errors() as error:
        raise OutageError(f"cannot reach {name}: {error}") from error
    return path


def local_output(name: str | os.PathLike[str]) -> Path:
    """Of a report or an export. As a `Path`, a URL has lost one of its slashes."""
    if os.fspath(name).startswith("s3:/"):
        raise InputError("only a store can be written to S3: name a local file, and then copy it")
    return Path(name).expanduser()


def _bucket(path: object) -> str:
    return str(path).removeprefix(S3).partition("/")[0]


def _may_have_bucket(path: Path) -> bool:
    """Some servers make a bucket at its first write, which would hide a slip in its name."""
    try:
        with suppress(PermissionError):  # a user may have rights to one prefix alone
            file_system(path).call_s3("head_bucket", Bucket=_bucket(path))
    except FileNotFoundError:
        return False
    return True


def file_system(path: Path) -> Any:
    """That of s3fs, for a remote path."""
    return cast(Any, path).fs


def objects_below(folder: Path) -> list[str]:
    """Their names from the folder on. Consoles mark a folder by an object that ends in `/`."""
    prefix = str(folder).removeprefix(S3).rstrip("/") + "/"
    keys = file_system(folder).find(str(folder))
    return [key.removeprefix(prefix) for key in keys if key.startswith(prefix) and key[-1] != "/"]


def _loaded_errors(module: str, *names: str) -> list[type[Exception]]:
    """None can have been raised unless their module is loaded, and loading it takes long."""
    return [getattr(sys.modules[module], name) for name in names] if module in sys.modules else []


def io_errors(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """What a failed read or write raises, and `others`. s3fs passes on those of its libraries."""
    botocore = _loaded_errors("botocore.exceptions", "BotoCoreError")
    return (OSError, *others, *botocore, *_loaded_errors("aiohttp", "ClientError"))


def http_status(error: BaseException) -> int:
    """Of the answer behind an error of s3fs; 0 if there was none."""
    response = getattr(error.__cause__, "response", None)
    return int(response["ResponseMetadata"]["HTTPStatusCode"]) if isinstance(response, dict) else 0


def is_outage(error: BaseException | None) -> bool:
    """Whether it comes of a network or a server that may be back soon."""
    if error is None:
        return False
    lost_links: tuple[type[Exception], ...] = (
        ConnectionError,
        TimeoutError,
        *_loaded_errors("botocore.exceptions", "ConnectionError", "HTTPClientError"),
        *_loaded_errors("aiohttp", "ClientConnectionError", "ClientPayloadError"),
    )
    if isinstance(error, lost_links) or getattr(error, "errno", None) in OUTAGES:
        return True
    return http_status(error) >= SERVER_FAULT or is_outage(error.__cause__)


@contextmanager
def reaching(path: Path) -> Iterator[None]:
    """An outage says nothing about the file in hand, and all the next ones would meet it too."""
    try:
        yield
    except io_errors() as error:
        if is_outage(error) or not isinstance(error, OSError):
            raise OutageError(f"cannot reach {path}: {error}") from error
        raise
