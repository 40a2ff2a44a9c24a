import pytest

from ndforge.errors import InputError
from ndforge.textfiles import read_text

TEXT = "#!/bin/sh\necho café\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_unicode_reads_the_same_however_it_was_saved(tmp_path, encoding, mark, ending):
    (tmp_path / "file").write_bytes((mark + TEXT.replace("\n", ending)).encode(encoding))
    assert read_text(tmp_path / "file") == TEXT


def test_a_legacy_code_page_is_refused_with_its_line_and_not_guessed(tmp_path):
    (tmp_path / "file").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2 of .*file is neither UTF-8 nor UTF-16"):
        read_text(tmp_path / "file")
    assert read_text(tmp_path / "file", lossy=True) == TEXT.replace("é", "\ufffd")
