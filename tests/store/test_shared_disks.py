"""Single habits of NFS, S3 and macOS. `make test-nfs` and `make test-hosts` have whole sweeps."""

import errno
import fcntl
import os
import re
import stat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError
from s3fs.errors import translate_boto_error

from dfm import files, shared_disk
from dfm.errors import InputError, OutageError
from dfm.remote import as_path, is_outage, reaching
from dfm.store import location
from dfm.sweep import tasks


def failing(function, *errors):
    """It raises each of them once, and then works."""
    left = list(errors)

    def call(*arguments, **options):
        if left:
            raise left.pop(0)
        return function(*arguments, **options)

    return call


def answer(status, code):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return translate_boto_error(ClientError(response, "PutObject"))


def test_a_remembered_absence_is_not_believed_of_a_listed_file(tmp_path, monkeypatch):
    (path := tmp_path / "zarr.json").write_bytes(b"{}")
    absent = [FileNotFoundError(errno.ENOENT, "remembered")] * 4
    monkeypatch.setattr(shared_disk, "_touch", failing(shared_disk._touch, *absent))
    assert location.exists(path) and not location.exists(tmp_path / "a/b")
    (tmp_path / "link").symlink_to("nowhere")
    assert not location.exists(tmp_path / "link")


def test_a_failed_look_is_no_absence(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_disk, "_touch", Mock(side_effect=OSError(errno.EIO, "no answer")))
    with pytest.raises(OSError, match="no answer"):
        location.exists(tmp_path)


def test_a_lost_write_is_repeated_and_a_folder_need_not_flush(tmp_path, monkeypatch):
    def flush(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", failing(flush, OSError(errno.EIO, "lost")))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_flush := Mock())
    files.write_durably(tmp_path / "a", b"whole")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"]
    assert [call.args[1] for call in full_flush.call_args_list] == [51]


def test_a_conditional_write_that_meets_another_is_repeated():
    write = Mock(side_effect=[answer(409, "ConditionalRequestConflict"), None])
    path = SimpleNamespace(fs=SimpleNamespace(pipe_file=write), exists=lambda: False)
    assert location._create_remote(path, b"") and write.call_count == 2


def test_a_task_outlasts_an_outage_and_nothing_else(monkeypatch):
    monkeypatch.setattr(tasks, "worker_state", Mock())
    monkeypatch.setattr(tasks, "OUTAGE_WAITS", (0.001,) * 3)
    with pytest.raises(OutageError) as unread, reaching("a.png"):
        raise EndpointConnectionError(endpoint_url="server")
    outages = [unread.value, OSError(errno.ESTALE, "stale"), answer(503, "SlowDown")]
    assert tasks.perform(None, failing(lambda _: "done", *outages), ()) == "done"
    with pytest.raises(OutageError):
        tasks.perform(None, failing(None, *outages, unread.value), ())
    assert not any(map(is_outage, [answer(403, "AccessDenied"), OSError(errno.ENOSPC, "full")]))


@pytest.mark.parametrize("url", ["s3://", "s3://a/b::c.png", "s3://a/b?versionId=3.png", "gs://a"])
def test_a_url_that_would_reach_something_else_is_refused(url):
    with pytest.raises(InputError, match=re.escape(url)):
        as_path(url)
