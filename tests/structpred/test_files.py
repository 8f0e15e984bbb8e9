"""The reading of text that every format shares."""

import bz2
import gzip
import io
import lzma
import os
import stat
import sys

import pytest

from structpred import files
from structpred.files import InputError, read_lines, read_text, write_text

LINES = [f"línea {i}" * (i % 7) for i in range(9000)]  # several blocks, with blank lines


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [True, False])
def test_line_numbers_with_any_line_ending(tmp_path, end, last):
    path = tmp_path / "a.txt"
    path.write_bytes(("\ufeff" + end.join(LINES) + end * last).encode())
    assert list(read_lines(path)) == list(enumerate(LINES, 1))
    assert read_text(path) == "\n".join(LINES) + "\n" * last


@pytest.mark.parametrize(
    ("invalid_bytes", "cause"),
    [(b"\xff", "not UTF-8"), (b"\0", "holds a NUL"), (b"x" * 99_999, "line is over")],
    ids=["byte", "NUL", "length"],
)
def test_invalid_line_error_gives_line_number(tmp_path, monkeypatch, invalid_bytes, cause):
    monkeypatch.setattr(files, "MAX_LINE_LENGTH", 1000)
    path = tmp_path / "a.txt"
    path.write_bytes("\n".join(LINES).encode() + b"\n" + invalid_bytes + b"\nmore\n")
    with pytest.raises(InputError, match=f"a.txt:9001: {cause}"):
        read_text(path)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("xz", lzma), ("bz2", bz2)])
def test_compressed_files(tmp_path, monkeypatch, suffix, module):
    monkeypatch.setattr(files, "MIN_DECOMPRESSION_LIMIT", 1000)
    path, text = tmp_path / f"a.txt.{suffix}", "\n".join(LINES[:999])
    path.write_bytes(module.compress(text.encode()))
    assert read_text(path) == text
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r":\d+: cut off or damaged"):
        read_text(path)
    path.write_bytes(module.compress(b"\n" * 500_000))
    with pytest.raises(InputError, match="expands to over 200 times its size"):
        next(read_lines(path))


def test_a_dash_is_a_standard_stream_in_utf8_whatever_the_locale(monkeypatch):
    for name, content in ("stdin", "\ufeffé\r\n".encode()), ("stdout", b""):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(content), "ascii"))
    with write_text("-") as file:
        file.write(read_text("-"))
    assert sys.stdout.buffer.getvalue() == "é\n".encode()
    assert not sys.stdin.closed


def test_a_dash_may_be_a_stream_without_a_buffer(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeffé\r\n"))
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    with write_text("-") as file:
        file.write(read_text("-"))
    assert sys.stdout.getvalue() == "é\n"
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="stdin is closed"):
        read_text("-")


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [(True, "a\\x1b[2J\\x9b\\x0d\té\n"), (False, "a\x1b[2J\x9b\r\té\n")],
)
def test_control_characters_are_escaped_only_on_a_terminal(monkeypatch, is_terminal, expected):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO()))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    with write_text("-") as file:
        file.writelines(["a\x1b[2J\x9b\r\té\n"])
    assert sys.stdout.buffer.getvalue().decode() == expected


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o775], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, mode):
    path = tmp_path / "a.txt"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    with write_text(path) as file:
        file.write("new")
        (temporary,) = set(tmp_path.iterdir()) - {path}
        assert not temporary.stat().st_mode & 0o077
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "new")
    assert path.stat().st_mtime > 0
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_file_has_the_default_mode_and_may_have_the_longest_name(tmp_path):
    path, reference = tmp_path / "new" / ("a" * 255), tmp_path / "reference"
    reference.touch()
    with write_text(path):
        pass
    assert path.stat().st_mode == reference.stat().st_mode


def test_another_group_gains_no_access(tmp_path, monkeypatch):
    source, target = tmp_path / "source", tmp_path / "target"
    target.touch()
    source.touch()
    source.chmod(0o664)
    try:
        os.chown(source, -1, max({*os.getgroups(), 1} - {os.getegid()}))
    except PermissionError:
        pytest.skip("needs a second group")
    with monkeypatch.context() as patch:
        patch.setattr(os, "chown", lambda *_: None)
        files.copy_permissions(source, target)
    assert stat.S_IMODE(target.stat().st_mode) == 0o644
    files.copy_permissions(source, target)
    assert (target.stat().st_gid, target.stat().st_mode) == (
        source.stat().st_gid,
        source.stat().st_mode,
    )


def test_a_gzip_header_has_the_final_name_and_no_timestamp(tmp_path):
    with write_text(tmp_path / "a.txt.gz") as file:
        file.write("é")
    content = (tmp_path / "a.txt.gz").read_bytes()
    assert (content[4:8], content[10:16]) == (bytes(4), b"a.txt\0")  # MTIME and FNAME of RFC 1952
    assert gzip.decompress(content) == "é".encode()


def test_a_write_error_names_the_output_and_not_the_temporary_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError) as caught, write_text(tmp_path / "file/a.txt"):
        pass
    assert caught.value.filename == str(tmp_path / "file/a.txt")
