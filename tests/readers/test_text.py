import gzip

import pytest

from cntk._base.text import decode, open_for_scanning, printable, read_text, text_lines
from cntk._readers.map_files import map_entries

TEXT = "café 1\n\n  5 €\n"
WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
FORMS = [("", "cp1252"), *((mark, encoding) for mark in ("", "\ufeff") for encoding in ("utf-8", *WIDE))]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "encoding"), FORMS)
def test_every_form_reads_alike(tmp_path, mark, encoding, ending):
    (path := tmp_path / "a.txt").write_bytes((mark + TEXT.replace("\n", ending)).encode(encoding))
    assert read_text(path) == TEXT
    assert list(text_lines(path)) == [(1, "café 1"), (3, "5 €")]
    with open_for_scanning(path) as file:
        assert [decode(line).rstrip() for line in file] == TEXT.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_has_no_lines_and_logs_nothing(tmp_path, caplog, encoding):
    (path := tmp_path / "a.txt").write_bytes("".encode(encoding))
    assert not list(text_lines(path)) and not caplog.records


def test_utf8_is_scanned_in_place(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(content := "\ufeffcafé\r\n".encode())
    with open_for_scanning(path) as file:
        assert (file.tell(), file.seek(0), file.read()) == (3, 0, content)


@pytest.mark.parametrize("read", [read_text, open_for_scanning])
@pytest.mark.parametrize(
    ("content", "cause"), [(gzip.compress(b"a", mtime=0), "compressed"), ("a\rb".encode("utf-16")[:-1], "cut off")]
)
def test_what_is_not_text_is_named(tmp_path, read, content, cause):
    (path := tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.txt .*{cause}"):
        read(path)


def test_another_code_page_is_not_guessed(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("犬、猫".encode("shift-jis"))
    with pytest.raises(ValueError, match="not text in UTF-8"):
        read_text(path)


def test_control_characters_do_not_reach_the_terminal():
    assert [printable("café"), printable("a\x1b[2J")] == ["café", r"'a\x1b[2J'"]


def test_map_entries(tmp_path):
    (path := tmp_path / "a.map").write_text('# pets\na.png\t0\n\nk\t"b c.png"\tcat\nd.png, 2\n')
    assert list(map_entries(str(path))) == [(2, "0", "a.png", "0"), (4, "k", "b c.png", "cat"), (5, "2", "d.png", "2")]
