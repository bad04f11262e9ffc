"""One client's mount of a folder, with the habits of NFS: `like_nfs.py FOLDER MOUNT LOG [nocto]`

Like Linux's client, it remembers `stat` and absent names, and asks again when a file or its folder
is opened. With `nocto`, opening a folder changes nothing. Each habit that shows is written to LOG.
"""

import errno
import os
import random
import sys
import time
from pathlib import Path

import mfusepy as fuse

FACTS = ("mode", "nlink", "size", "uid", "gid", "atime", "mtime", "ctime")
STALE_SHARE, LOST_SHARE = 0.02, 0.03  # of reads, and of written files


class Client(fuse.Operations):
    use_ns = True

    def __init__(self, server, log, *, is_close_to_open):
        self.server, self.log, self.is_close_to_open = server, log, is_close_to_open
        self.seconds = 60 if is_close_to_open else 3
        self.remembered, self.doomed, self.rng = {}, set(), random.Random(log.name)

    def fail(self, habit, number):
        self.note(habit)
        raise fuse.FuseOSError(number)

    def note(self, habit):
        with self.log.open("a") as file:
            print(habit, file=file)

    def ask(self, path):
        try:
            facts = os.lstat(self.server + path)
        except FileNotFoundError:
            return None
        return {
            f"st_{n}": getattr(facts, f"st_{n}_ns" if "time" in n else f"st_{n}") for n in FACTS
        }

    def forget(self, *paths):
        for path in paths:
            for known in [k for k in self.remembered if k == path or k.startswith(f"{path}/")]:
                del self.remembered[known]

    def getattr(self, path, fh=None):
        now = self.ask(path)
        until, facts = self.remembered.get(path, (0, None))
        if time.monotonic() > until:
            facts = now
            self.remembered[path] = time.monotonic() + self.seconds, now
        if facts != now:
            self.note("stale attributes" if facts else "remembered absence")
        if facts is None:
            raise fuse.FuseOSError(errno.ENOENT)
        return facts

    def opendir(self, path):
        if self.ask(path) is None:
            self.forget(path)
            self.fail("stale handle", errno.ESTALE)
        if self.is_close_to_open:
            for known in [k for k in self.remembered if k.rpartition("/")[0] == path.rstrip("/")]:
                del self.remembered[known]
        return 0

    def readdir(self, path, fh):
        return [".", "..", *(entry.name for entry in Path(self.server + path).iterdir())]

    def open(self, path, flags):
        self.forget(path)
        return os.open(self.server + path, flags)

    def create(self, path, mode, flags):
        self.forget(path)
        descriptor = os.open(self.server + path, flags | os.O_CREAT, mode)
        if self.rng.random() < LOST_SHARE:
            self.doomed.add(descriptor)
        return descriptor

    def read(self, path, size, offset, fh):
        if not os.fstat(fh).st_nlink or self.rng.random() < STALE_SHARE * (offset == 0):
            self.fail("stale handle", errno.ESTALE)
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        self.forget(path)
        os.pwrite(fh, bytes(len(data)) if fh in self.doomed else data, offset)
        return len(data)

    def flush(self, path, fh):
        if fh in self.doomed and os.fstat(fh).st_size:
            self.fail("error at close", errno.EIO)

    def release(self, path, fh):
        self.doomed.discard(fh)
        os.close(fh)

    def fsyncdir(self, path, datasync, fh):
        self.fail("no flush of a folder", errno.EINVAL)

    def flock(self, path, fh, op):
        self.fail("no lock", errno.ENOLCK)

    def change(self, function, path, *arguments):
        self.forget(path)
        function(self.server + path, *arguments)

    def mkdir(self, path, mode):
        self.change(os.mkdir, path, mode)

    def rmdir(self, path):
        self.change(os.rmdir, path)

    def unlink(self, path):
        self.change(os.unlink, path)

    def chmod(self, path, mode):
        self.change(os.chmod, path, mode)

    def truncate(self, path, length, fh=None):
        self.change(os.truncate, path, length)

    def utimens(self, path, times=None):
        self.change(os.utime, path)

    def rename(self, old, new):
        self.forget(new)
        self.change(os.rename, old, self.server + new)

    def statfs(self, path):
        facts = os.statvfs(self.server)
        return {name: getattr(facts, name) for name in dir(facts) if name.startswith("f_")}


if __name__ == "__main__":
    server, mount, log, *options = sys.argv[1:]
    client = Client(server, Path(log), is_close_to_open="nocto" not in options)
    # The kernel must remember nothing, so that all the habits are this class's.
    forgetful = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0, "direct_io": True}
    fuse.FUSE(client, mount, foreground=True, nothreads=True, hard_remove=True, **forgetful)
