import codecs

import pytest

from ndforge.engine.project import Project
from ndforge.engine.stack_file import set_key
from ndforge.errors import InputError

COMMENTED = """\
# ours
---
config:
    NDforge:Nodes: {}  # für später
    p:v: 22.10

    # as typed
    p:list: [0012, 'a', "b", 1e3, off, 2024-01-01]
    p:long: LONG
    p:text: |
        #cloud-config
        runcmd:
        - ls
    p:map:
        secure: v1:abc=
""".replace("LONG", " ".join(["word"] * 40))


@pytest.fixture
def edit(tmp_path):
    def edit(stored, key="ndforge:nodes", value=12):
        (tmp_path / "Pulumi.yaml").write_text("name: ndforge\n")
        (tmp_path / "Pulumi.dev.yaml").write_bytes(stored)
        set_key(Project.find(tmp_path), "org/lab/dev", key, value)
        return (tmp_path / "Pulumi.dev.yaml").read_bytes()

    return edit


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (b"", "utf-16-be"),
    ],
)
def test_only_the_value_changes(edit, mark, encoding, ending):
    def saved(nodes):
        return mark + COMMENTED.format(nodes).replace("\n", ending).encode(encoding)

    assert edit(saved(24)) == saved(12)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('config:\n  ndforge:nodes: "2"\n', "config:\n  ndforge:nodes: 12\n"),
        ("config:\r  nodes: '2'", "config:\n  nodes: 12\n"),
        ("config:\n  ndforge:nodes:    # none\n", "config:\n  ndforge:nodes: 12 # none\n"),
        (
            "config:\n  ndforge:nodes: >-\n    2\n  a:b: 1\n",
            "config:\n  ndforge:nodes: 12\n  a:b: 1\n",
        ),
        ("config: {a:b: 1, ndforge:nodes: 2}", "config: {a:b: 1, ndforge:nodes: 12}\n"),
        ("config: {a:b: 1}", "config: {a:b: 1, ndforge:nodes: 12}\n"),
        ("config: # c\r\n   a:b: 1\r\n", "config: # c\r\n   a:b: 1\r\n   ndforge:nodes: 12\r\n"),
        ("config:\n  a:b:\n    - c: 1\n", "config:\n  a:b:\n    - c: 1\n  ndforge:nodes: 12\n"),
        ("config:\n  nodes: 2\n  a:b: |\n    x", "config:\n  nodes: 12\n  a:b: |-\n    x\n"),
        ("config:\n", "config:\n  ndforge:nodes: 12\n"),
        ("encryptionsalt: s", "encryptionsalt: s\nconfig:\n  ndforge:nodes: 12\n"),
        ("# only this", "# only this\nconfig:\n  ndforge:nodes: 12\n"),
        ("", "config:\n  ndforge:nodes: 12\n"),
        ("config:\n  a:b: &n 2\n  nodes: *n\n", "config:\n  a:b: &n 2\n  nodes: 12\n"),
        ("config:\n  nodes: &n 2\n  a:b: *n\n", "config:\n  nodes: 12\n  a:b: &n 2\n"),
    ],
)
def test_any_way_to_write_the_key_or_leave_it_out(edit, before, after):
    assert edit(before.encode()).decode() == after


def test_text_stays_text_under_the_users_spelling(edit):
    edited = edit(b"config:\n  ndforge:image_version: latest\n", "ndforge:imageVersion", "22.10")
    assert edited == b'config:\n  ndforge:image_version: "22.10"\n'


@pytest.mark.parametrize(
    "stored",
    [
        b"config:\n  ndforge:nodes:\n    secure: v1:abc\n",
        b"other: &all\n  ndforge:nodes: 2\nconfig: *all\n",
    ],
)
def test_an_edit_that_would_change_more_is_refused(edit, stored, tmp_path):
    with pytest.raises(InputError, match="plain line"):
        edit(stored)
    assert (tmp_path / "Pulumi.dev.yaml").read_bytes() == stored


def test_a_linked_file_stays_linked_and_private(edit, tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "Pulumi.dev.yaml").symlink_to("real")
    assert edit(b"config:\n  ndforge:nodes: 2\n") == (tmp_path / "real").read_bytes()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
