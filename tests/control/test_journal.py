import pytest

from ndforge.control import journal
from ndforge.control.inventory import Inventory
from ndforge.control.ports import JournalEntry
from ndforge.errors import NdforgeError


class Tags(dict):
    def set_tags(self, changes):
        for key, value in changes.items():
            self.pop(key, None)
            if value is not None:
                self[key] = value.strip()

    def read(self):
        return Inventory({"tags": dict(self)}, [])


def test_a_long_entry_is_read_back_and_leaves_the_other_tags_alone():
    tags = Tags(team="vision")
    entries = journal.TagJournal(tags)
    long = JournalEntry("resize", "ndforge resize 0", {"remove": list(range(300))})
    for entry in (long, JournalEntry("resize", "ndforge resize 1")):
        entries.write(entry)
        assert journal.unfinished(tags.read()) == [entry] == [entries.find(tags.read(), "resize")]
        assert max(map(len, tags.values())) <= 256
    assert entries.find(tags.read(), "image") is None
    entries.close("resize")
    assert tags == {"team": "vision"}


@pytest.mark.parametrize("value", ["{", "[]", '{"format":2,"command":"x","facts":{}}'])
def test_a_damaged_entry_is_named(value):
    with pytest.raises(NdforgeError, match="ndforge-unfinished-resize-1 is damaged"):
        journal.unfinished(Tags({"ndforge-unfinished-resize-1": value}).read())
