"""`ndforge-node stage` from a directory."""

import json
import os
import shutil
import signal

import pytest

from ndforge_node import cli
from ndforge_node.host import Host
from ndforge_node.settings import Settings
from ndforge_node.staging import MARKER
from support.checkpoints import ODD_NAMES, at_call, contents, die, fork, save, wait

FILES = {name: os.fsencode(name) * 100 for name in ODD_NAMES}
OS_DISK = "/dev/sda1 / ext4 rw 0 0\n"


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "data", FILES)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "scratch" / "data"


def stage(source, cache, *flags, host=None):
    return cli.main(["stage", str(source), str(cache), *map(str, flags)], host)


def staged(cache):
    files = contents(cache)
    assert files.pop(MARKER)
    return files


def changes(cache):
    return {name: (cache / name).stat().st_ctime_ns for name in contents(cache)}


def test_the_marker_says_what_was_staged(source, cache):
    assert stage(source, cache) == 0
    assert staged(cache) == FILES
    marker = json.loads((cache / MARKER).read_text())
    assert marker == {"format": 1, "source": str(source), "files": len(FILES)}


def test_a_complete_cache_is_not_written_to(source, cache):
    stage(source, cache)
    assert wait(fork(["stage", source, cache], at_call(1, die, ["sendfile", "fsync"]))) == 0


def test_a_second_dataset_is_not_mixed_into_the_first(source, cache, tmp_path):
    stage(source, cache)
    assert stage(save(tmp_path / "other", {"more": b"1"}), cache) == 2
    assert staged(cache) == FILES


def test_a_node_that_came_back_empty_is_filled_again(source, cache):
    stage(source, cache)
    shutil.rmtree(cache.parent)
    stage(source, cache)
    assert staged(cache) == FILES


def test_only_what_changed_is_fetched_and_other_files_stay(source, cache):
    stage(source, cache)
    save(cache, {"mine": b"1"})
    before = changes(cache)
    save(source, {"#1": b"new"})
    (cache / "*").unlink()
    stage(source, cache)
    assert staged(cache) == FILES | {"#1": b"new", "mine": b"1"}
    assert {name for name, _ in changes(cache).items() - before.items()} <= {"#1", "*", MARKER}


@pytest.mark.parametrize("point", [1, 9, 20])
def test_a_killed_run_leaves_no_marker_and_is_resumed(source, cache, point):
    save(cache, {MARKER: b"of an earlier data set"})
    killed = fork(["stage", source, cache], at_call(point, die, ["sendfile"]))
    assert wait(killed) == -signal.SIGKILL
    assert not (cache / MARKER).exists()
    assert stage(source, cache) == 0
    assert staged(cache) == FILES


def test_several_can_run_at_once(source, cache):
    assert [wait(pid) for pid in [fork(["stage", source, cache]) for _ in range(4)]] == [0] * 4
    assert staged(cache) == FILES


def test_a_source_with_no_files_is_not_complete(tmp_path, cache):
    assert stage(tmp_path / "typo", cache) == 1
    assert not cache.exists()


@pytest.mark.parametrize(
    ("mount", "code"),
    [("", 2), ("/dev/sda1 {} ext4 ro 0 0", 2), ("/dev/md0 {} xfs rw 0 0", 0)],
    ids=["bare", "sealed", "mounted"],
)
def test_scratch_is_refused_until_the_array_is_mounted(tmp_path, source, cache, mount, code):
    mounts = OS_DISK + mount.format(cache.parent)
    settings = Settings(scratch_path=str(cache.parent)).to_json()
    root = save(tmp_path / "root", {"proc/self/mounts": mounts.encode(), "s": settings.encode()})
    (tmp_path / "link").symlink_to(cache.parent)
    assert stage(source, tmp_path / "link/data", "--settings", root / "s", host=Host(root)) == code
    assert cache.exists() == (code == 0)
