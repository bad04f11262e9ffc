import sys
from dataclasses import replace

import pytest

from dfm.sweep.cluster import ClusterOptions


@pytest.fixture(scope="module")
def shared_workers(client):
    """Examples would each start a local cluster, which takes seconds."""
    connect = ClusterOptions.connect

    def with_client(options, useful_workers):
        return connect(replace(options, client=client), useful_workers)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClusterOptions, "connect", with_client)
        yield


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    yield tmp_path
    sys.modules.pop("mine", None)
