"""`ndforge-node checkpoint push`, killed at points throughout its work."""

import os
import random
import shutil
import signal

from support.checkpoints import at_call, contents, die, files_of, fork, wait


def test_kill_9_at_200_points_of_push_and_prune(job):
    """The last shard of a later attempt at the same name has one of each thing to prune."""
    job.commit("other", "a", of=2)
    job.push("abandoned", 0, 3)
    job.push("abandoned", 1, 3)
    job.age(hours=25)
    job.push("a", 0, 2, attempt="1.1")
    start = job.dest.rename(job.root / "start")
    command = job.push_command("a", 1, 2, attempt="1.1", keep=1)
    old, new = (files_of("a", 0, attempt) | files_of("a", 1, attempt) for attempt in ("1.0", "1.1"))

    # The push, its read-back and the prune make a little under this many calls.
    points, killed, finished = random.Random(9).sample(range(1, 481), 480), [], 0
    while len(killed) < 200:
        for folder in (job.dest, job.out):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, job.dest, copy_function=os.link)
        code = wait(fork(command, at_call(points.pop(), die)))
        assert code in (0, -signal.SIGKILL)
        assert job.pull("--name", job.latest().out.strip()).code == 0
        assert contents(job.out) == new or (code and contents(job.out) == old)
        finished += not code
        if code:
            killed.append((contents(job.out) == new, len(job.uploads())))
        if len(points) % 10 == 0:
            assert job.run(*command[1:]).code == 0
            assert job.uploads() == ["a"], "a second try finishes the work"
    assert finished, "no point lay beyond the end, so the last calls were never tried"
    # Kills fell before the commit, and during the removal of each of the three.
    assert set(killed) >= {(False, 4), (True, 4), (True, 3), (True, 2)}
