"""Each command, cut off at every one of its calls to Azure, is finished by running it again."""

import contextlib
from functools import partial

import pytest

from control import test_image, test_pause, test_replace, test_resize
from control.interruptions import after_each_cut, is_at_rest, worlds
from control.test_replace import GOOD, NEW, OLD
from control.test_resize import FIRST, SECOND, THIRD
from operate.fakes import pretend
from operate.looping import looping


def succeeds(lab, *arguments, code=0):
    done = lab.ndforge(*arguments)
    assert done.code == code, done.err + done.out


@pytest.mark.parametrize("repair", ["reboot", "redeploy", "reimage"])
def test_a_repair(tmp_path, repair):
    def command(lab):
        lab.ndforge("node", repair, "2", "--yes")

    for lab in after_each_cut(worlds(tmp_path, pretend), command):
        head, spared, repaired = lab.guests()
        assert is_at_rest(lab)
        assert (head.boots, spared.boots, repaired.instance_id) == (1, 1, "2")
        assert repaired.boots > 1
        assert lab.tested == [repaired.name]


@pytest.mark.parametrize(("arguments", "hardware"), [([OLD], 3), ([OLD, "--delete-first"], 2)])
def test_a_replacement(tmp_path, arguments, hardware):
    new_world = worlds(tmp_path, pretend, hardwareFor=hardware)
    for lab in after_each_cut(new_world, lambda lab: test_replace.replace(lab, *arguments)):
        assert (lab.names, NEW in lab.tested, is_at_rest(lab)) == ([GOOD, NEW], True, True)


@pytest.mark.parametrize(
    ("arguments", "hardware", "kept", "nodes"),
    [([5], 4, [FIRST, SECOND, THIRD], 4), ([1, "--remove", FIRST], 3, [SECOND], 1)],
)
def test_a_resize(tmp_path, arguments, hardware, kept, nodes):
    new_world = worlds(tmp_path, partial(pretend, nodes=3), hardwareFor=hardware)
    for lab in after_each_cut(new_world, lambda lab: test_resize.resize(lab, *arguments)):
        assert (lab.names[: len(kept)], test_resize.counts(lab)) == (kept, (nodes,) * 3)
        assert is_at_rest(lab)


def test_the_repair_loop_on_its_whole_ladder(tmp_path):
    @contextlib.contextmanager
    def broken(folder):
        with looping(folder) as lab:
            lab.break_node(OLD)
            yield lab

    for lab in after_each_cut(worlds(tmp_path, broken, hardwareFor=3), lambda lab: lab.run_loop()):
        assert (lab.names, lab.tested[-1], is_at_rest(lab)) == ([GOOD, NEW], NEW, True)
        assert all(lab.actions.count(each) <= 1 for each in ("restart", "redeploy"))


def pause(lab):
    succeeds(lab, "pause", "--yes", "--head")


def test_a_pause(tmp_path):
    for lab in after_each_cut(worlds(tmp_path, pretend), pause):
        assert (len(lab.guests()), test_pause.running(lab)) == (3, [])
        assert len(test_pause.drains(lab)) == 2


def test_a_resume(tmp_path):
    @contextlib.contextmanager
    def paused(folder):
        with pretend(folder) as lab:
            pause(lab)
            yield lab

    for lab in after_each_cut(worlds(tmp_path, paused), lambda lab: succeeds(lab, "resume")):
        assert (len(test_pause.running(lab)), test_pause.drains(lab)) == (3, {})
        assert is_at_rest(lab)


@pytest.mark.parametrize("is_good", [True, False])
def test_an_image_upgrade(tmp_path, is_good):
    def upgrade(lab):
        if not is_good:
            test_image.new_image_is_slow(lab)
        succeeds(lab, *test_image.UPGRADE, "--canary", "1", code=0 if is_good else 1)

    new = test_image.NEW
    for lab in after_each_cut(worlds(tmp_path, test_image.with_a_baseline), upgrade):
        assert (len(lab.names), is_at_rest(lab)) == (2, True)
        if is_good:
            assert (test_image.images(lab), set(lab.tested)) == ([new] * 2, set(lab.names))
            assert test_image.version_in(lab.in_state) == new
            assert new in lab.stack_file.read_text()
        else:
            test_image.assert_as_before(lab)
