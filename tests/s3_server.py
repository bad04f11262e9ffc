"""A SeaweedFS server for one test module."""

import json
import secrets
import subprocess
from contextlib import contextmanager

import pytest
import s3fs
from namespaces import running
from support import free_port, until


@contextmanager
def serving_bucket(home, address="127.0.0.1"):
    """Gives its URL. Meanwhile the environment has the server's address and keys."""
    secret = secrets.token_hex()
    user = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": secret}]}
    (home / "users.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    line = ["weed", "server", "-s3", f"-ip={address}", f"-ip.bind={address}", f"-dir={home}"]
    line += [f"-s3.config={home}/users.json", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    line += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.preStopSeconds=0"]
    line += [f"-{name}={port}" for name, port in ports.items()]
    with (
        pytest.MonkeyPatch.context() as patch,
        running(*line, cwd=home, stderr=subprocess.DEVNULL) as server,
    ):
        patch.setenv("AWS_ENDPOINT_URL", f"http://{address}:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        until(lambda: ports["s3.port"] in [c.laddr.port for c in server.net_connections()], 60)
        s3fs.S3FileSystem().mkdir("results")
        yield "s3://results"


def upload(folder, url):
    files = (path for path in folder.rglob("*") if path.is_file())
    s3fs.S3FileSystem().pipe({f"{url}/{p.relative_to(folder)}": p.read_bytes() for p in files})
    return url
