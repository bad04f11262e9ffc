"""Hosts on this machine: Linux namespaces with their own names, networks and mounts. As root."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
from support import until

DASK = [sys.executable, "-m", "dask"]
HUB = "10.77.0.1"


def shell(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def become_hub(folder, others=()):
    """Leave the network for a bridge that leads nowhere. Call it before any thread starts.

    The `others` are the names of the hosts at the next addresses.
    """
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWUTS | os.CLONE_NEWNS)
    shell("mount", "--make-rprivate", "/")
    socket.sethostname("hub")
    names = [f"{address_of(n)} {name}\n" for n, name in enumerate(["hub", *others])]
    (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
    shell("mount", "--bind", folder / "hosts", "/etc/hosts")
    commands = ["link set lo up", "link add hub type bridge", f"address add {HUB}/24 dev hub"]
    shell("ip", "-batch", "-", input="\n".join([*commands, "link set hub up"]))


def address_of(number):
    return f"10.77.0.{number + 1}"


@contextmanager
def running(*line, **options):
    """A process that ends with the block, and its children with it."""
    process = psutil.Popen(list(map(str, line)), **options)
    try:
        yield process
    finally:
        end(process)


def end(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Host(ExitStack):
    """Its link to the hub has its name. Without a `number` it shares the hub's network."""

    def __init__(self, name, number=None):
        super().__init__()
        self.name = name
        kinds = ["--uts", "--mount", *(["--net"] if number else [])]
        holder = self.enter_context(running("unshare", *kinds, "sleep", "infinity"))
        until(lambda: holder.name() == "sleep")
        self.enter = ["nsenter", "--target", str(holder.pid), *kinds]
        self.run("hostname", name)
        if number:
            shell("ip", "link", "add", name, "type", "veth", "peer", "eth0", "netns", holder.pid)
            shell("ip", "link", "set", name, "master", "hub", "up")
            commands = ["link set lo up", f"address add {address_of(number)}/24 dev eth0"]
            self.run("ip", "-batch", "-", input="\n".join([*commands, "link set eth0 up"]))

    def run(self, *line, **options):
        return shell(*self.enter, *line, **options)

    def start(self, *line, **options):
        return self.enter_context(running(*self.enter, *line, **options))
