"""Text I/O: compression by extension, atomic writes, and errors with file and line."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

StrPath = str | os.PathLike[str]

STANDARD_STREAM = "-"  # the path of standard input or output
MAX_LINE_LENGTH = 1 << 26
MAX_COMPRESSION_RATIO = 200  # of a compressed file; corpora expand 5 to 30 times
MIN_DECOMPRESSION_LIMIT = 1 << 26  # decompressed bytes allowed whatever the ratio

_BLOCK_SIZE = 1 << 14  # characters validated in one call
_DECOMPRESSION_ERRORS = EOFError, OSError, lzma.LZMAError, zlib.error
#: Binary openers by extension. `mtime=0` makes gzip output reproducible.
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.GzipFile, mtime=0),
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and line feed


class InputError(ValueError):
    """Invalid user input. Commands print its message without a traceback."""

    @classmethod
    def at(cls, path: StrPath, line: int, cause: str) -> "InputError":
        """Create an error for a location in a file.

        Args:
            path: The file.
            line: The line number, from 1.
            cause: A description of the fault.

        Returns:
            An error with the message `path:line: cause`.
        """
        return cls(f"{path}:{line}: {cause}")


def get_format_suffix(path: StrPath) -> str:
    """Return the extension before any compression suffix: `.sdp` for `train.sdp.gz`."""
    file_name = Path(Path(path).name.lower())
    return Path(file_name.stem).suffix if file_name.suffix in _OPENERS else file_name.suffix


def _get_opener(path: StrPath) -> Callable[..., Any]:
    return _OPENERS.get(Path(path).suffix.lower(), open)


def escape_control_characters(text: str) -> str:
    """Escape control characters, such as ESC as `\\x1b`, so a terminal does not interpret them."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


class _TerminalWriter(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(escape_control_characters(text))
        return len(text)


@contextmanager
def _wrap_standard_stream(stream_name: str, options: dict[str, Any]) -> Iterator[IO[str]]:
    """Yield `sys.stdin` or `sys.stdout` with the encoding in `options`, and leave it open."""
    if (stream := getattr(sys, stream_name)) is None:
        raise InputError(f"{STANDARD_STREAM}: {stream_name} is closed; name a file")
    if not hasattr(stream, "buffer"):  # a text-only stream, such as `StringIO` or a notebook's
        if stream_name == "stdin":
            stream = io.TextIOWrapper(
                io.BytesIO(stream.read().encode(errors="surrogatepass")), **options
            )
        yield stream
        return
    stream.flush()
    file = (_TerminalWriter if stream.isatty() else io.TextIOWrapper)(stream.buffer, **options)
    try:
        yield file
    finally:
        file.detach()


def read_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each line of a UTF-8 file, without the line ending."""
    for first_line_number, block in read_blocks(path):
        yield from enumerate(block.removesuffix("\n").split("\n"), first_line_number)


def read_text(path: StrPath) -> str:
    """Read a UTF-8 file, validated as in `read_lines`, with line endings normalised to LF."""
    return "".join(block for _, block in read_blocks(path))


def read_blocks(path: StrPath) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines of a UTF-8 file, each after the number of its first line."""
    check_compression_ratio(path)
    line_number = 1
    # Invalid bytes decode to surrogates, so that the error can give their line.
    options: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape"}
    is_standard = str(path) == STANDARD_STREAM
    with (
        _wrap_standard_stream("stdin", options)
        if is_standard
        else io.TextIOWrapper(_get_opener(path)(path, "rb"), **options) as file
    ):
        try:
            while block := file.read(_BLOCK_SIZE) + file.readline(MAX_LINE_LENGTH):
                _check_text(path, line_number, block)
                yield line_number, block
                line_number += block.count("\n")
        except _DECOMPRESSION_ERRORS as error:
            raise InputError.at(path, line_number, f"cut off or damaged: {error}") from None


def _check_text(path: StrPath, first_line_number: int, block: str) -> None:
    def make_error(offset: int, cause: str) -> InputError:
        return InputError.at(path, first_line_number + block.count("\n", 0, offset), cause)

    try:
        block.encode()
    except UnicodeEncodeError as bad:
        raise make_error(bad.start, "not UTF-8 text; save the file as UTF-8") from None
    if "\0" in block:
        raise make_error(block.index("\0"), "holds a NUL byte; is it UTF-8 text?")
    if len(block) == _BLOCK_SIZE + MAX_LINE_LENGTH:
        raise make_error(_BLOCK_SIZE, f"line is over {MAX_LINE_LENGTH:,} long")


def check_compression_ratio(path: StrPath) -> None:
    """Raise `InputError` for a decompression bomb, before any of it is parsed or stored."""
    if _get_opener(path) is open:
        return
    limit = max(MAX_COMPRESSION_RATIO * Path(path).stat().st_size, MIN_DECOMPRESSION_LIMIT)
    # `read_blocks` reports corrupt data, with its line number.
    with _get_opener(path)(path, "rb") as file, suppress(*_DECOMPRESSION_ERRORS):
        if file.seek(limit + 1) > limit:
            raise InputError(
                f"{path}: expands to over {MAX_COMPRESSION_RATIO} times its size; "
                "if it really is that large, decompress it first"
            )


@contextmanager
def replace_file_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, with its permissions, if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: exists and is not a regular file")
    # A temporary directory hides the new content of a 0600 file, and lets the temporary file
    # have the final name, which gzip records.
    directory = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    temporary = directory / target.name
    try:
        directory.mkdir(0o700 if target.exists() else 0o777, parents=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        copy_permissions(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if str(error.filename).startswith(str(directory)):
            error.filename = os.fspath(path)  # report the caller's path
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode, access control list, group and owner of `source`, if that exists."""
    if not source.exists():
        return
    status = source.stat()
    if sys.platform != "win32":
        with suppress(OSError):  # the group needs membership, and the owner needs root
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    shutil.copystat(source, target)
    os.utime(target)  # `copystat` also copied the modification time
    # A different group gets at most the permissions of others.
    if target.stat().st_gid != status.st_gid:
        target.chmod(status.st_mode & (~stat.S_IRWXG | status.st_mode << 3))


@contextmanager
def write_text(path: StrPath) -> Iterator[IO[str]]:
    """Open `path` for writing UTF-8 text: atomically, unless it is standard output."""
    options: dict[str, Any] = {"encoding": "utf-8", "newline": "\n"}
    if str(path) == STANDARD_STREAM:
        with _wrap_standard_stream("stdout", options) as file:
            yield file
    else:
        with (
            replace_file_atomically(path) as temporary,
            io.TextIOWrapper(_get_opener(path)(temporary, "wb"), **options) as file,
        ):
            yield file
