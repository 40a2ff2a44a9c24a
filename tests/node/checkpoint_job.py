"""A job that pushes its checkpoints to a directory."""

import os
import time

from ndforge_node import cli
from support.checkpoints import Result, contents, files_of, flipped, save


class CheckpointJob:
    """One destination, and the commands that a job's nodes run against it."""

    def __init__(self, root, capsys, caplog):
        self.root, self.dest, self.out = root, root / "dest", root / "node" / "resume"
        self._capsys, self._caplog = capsys, caplog

    def run(self, *argv):
        self._capsys.readouterr()
        self._caplog.clear()
        try:
            code = cli.main(["checkpoint", *map(str, argv)])
        except SystemExit as exit:
            code = exit.code
        out, err = self._capsys.readouterr()
        return Result(code, out, self._caplog.text + err)

    def push_command(self, name, shard=0, of=1, attempt="1.0", keep=3):
        source = self.root / f"{attempt}-{shard}" / name
        if not source.exists():
            save(source, files_of(name, shard, attempt))
        flags = ["--attempt", attempt, "--shard", shard, "--of", of, "--keep", keep]
        return ["checkpoint", "push", source, "--to", self.dest, *flags]

    def push(self, *args, **options):
        return self.run(*self.push_command(*args, **options)[1:])

    def commit(self, *names, of=1, **options):
        for name in names:
            for shard in range(of):
                assert self.push(name, shard, of, **options).code == 0

    def pull(self, *flags):
        return self.run("pull", self.out, "--from", self.dest, *flags)

    def latest(self):
        return self.run("latest", "--from", self.dest)

    def names(self):
        listed = self.run("list", "--from", self.dest)
        assert listed.code == 0
        return listed.out.splitlines()

    def stored(self, name, shard=0, attempt="1.0"):
        content = files_of(name, shard, attempt)[f"rank-{shard}.pt"]
        [path] = [path for path in self.dest.rglob("*.pt") if path.read_bytes() == content]
        return path

    def flip(self, *args, **options):
        path = self.stored(*args, **options)
        path.write_bytes(flipped(path.read_bytes()))

    def uploads(self):
        """The name of each attempt that still takes up space."""
        folders = {path.partition("/")[0] for path in contents(self.dest / "uploads")}
        return sorted(folder.partition(".")[0] for folder in folders)

    def age(self, hours):
        then = time.time() - hours * 3600
        for path in self.dest.rglob("*"):
            os.utime(path, (then, then))
