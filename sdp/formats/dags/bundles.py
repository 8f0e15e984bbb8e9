"""Collections of UCCA passages: a directory of `.xml` files, or a tar archive of them."""

import io
import lzma
import re
import shutil
import tarfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from sdp.formats.dags import ucca, xml_trees
from sdp.graphs.dag import Dag
from sdp.graphs.passages import FILE_KEY
from structpred.files import (
    InputError,
    StrPath,
    check_compression_ratio,
    get_format_suffix,
    replace_file_atomically,
    write_text,
)

_SAFE_NAME = re.compile(r"((?:\w[\w .-]{,59}/){,9}\w[\w .-]{,59})\.xml(\.\w+)?")


def read_graphs(path: StrPath, directory: str = "") -> Iterator[Dag]:
    return iter(_read_directory(path) if Path(path).is_dir() else _read_archive(path, directory))


def _read_directory(path: StrPath) -> list[Dag]:
    """Read every `.xml` file under `path`, recursively."""
    names = filter(_is_passage, _list_files(Path(path)))
    return _sort_passages(
        path, {name: dag for name in names for dag in ucca.read_graphs(Path(path, name))}
    )


def _list_files(directory: Path) -> Iterator[str]:
    for entry in directory.rglob("*"):
        if not entry.is_dir():
            yield entry.relative_to(directory).as_posix()
        elif entry.is_symlink():
            raise InputError(f"{entry}: is a symbolic link to a directory, which is not followed")


def _require_only_passages(directory: Path) -> None:
    """Raise `InputError` if `directory` has a link, an empty directory or a non-passage file."""
    for entry in directory.rglob("*"):
        name = entry.relative_to(directory).as_posix()
        if entry.is_symlink() or not (
            any(entry.iterdir()) if entry.is_dir() else _is_passage(name)
        ):
            raise InputError(
                f"{directory}: contains other files, such as {name}; use a new directory"
            )


def _read_archive(path: StrPath, directory: str) -> list[Dag]:
    """Read every `.xml` file under `directory` in a tar archive, without extracting to disk."""
    passages = {}
    for name, content in _read_archive_members(path):
        if name.is_relative_to(directory) and _is_passage(str(name)):
            document = xml_trees.parse_xml(f"{path}:{name}", content)
            passages[str(name.relative_to(directory))] = ucca.convert_xml_to_dag(document)
    return _sort_passages(f"{path}:{directory}" if directory else path, passages)


def _read_archive_members(path: StrPath) -> Iterator[tuple[PurePosixPath, bytes]]:
    with Path(path).open("rb") as file:
        check_compression_ratio(path)
        try:
            with tarfile.open(fileobj=file, mode=_get_tar_mode("r", path)) as archive:
                for member in archive:
                    if not 0 <= member.size <= xml_trees.MAX_BYTES:
                        raise InputError(
                            f"{path}:{member.name}: over {xml_trees.MAX_BYTES:,} bytes"
                        )
                    if member.type == tarfile.REGTYPE and (content := archive.extractfile(member)):
                        yield PurePosixPath(member.name), content.read()
                # `tarfile` treats a damaged header as the end; the true end is a block of zeros.
                archive.fileobj.seek(archive.offset)
                if not archive.fileobj.read(1 << 20).startswith(bytes(tarfile.BLOCKSIZE)):
                    raise EOFError("no end-of-archive marker")
        except (tarfile.TarError, EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(
                f"{path}: not a tar archive, or truncated or corrupt: {error}"
            ) from None


def _get_tar_mode(access_mode: str, path: StrPath) -> Any:
    compression = Path(path).suffix.lower().removeprefix(".")
    return f"{access_mode}:{compression if compression in ('gz', 'xz', 'bz2') else ''}"


def _is_passage(name: str) -> bool:
    """Return whether `name` is XML and not hidden, as the `._` metadata files of macOS are."""
    return get_format_suffix(name) == ".xml" and not re.search(r"(^|/)\.", name)


def _sort_passages(path: StrPath, passages: dict[str, Dag]) -> list[Dag]:
    """Sort by file name in natural order (9 before 10), and store the name in each side record."""
    if not passages:
        raise InputError(f"{path}: holds no .xml file")
    names = sorted(
        passages, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
    )
    return [replace(passages[name], side={FILE_KEY: name, **passages[name].side}) for name in names]


@contextmanager
def open_directory_writer(path: StrPath) -> Iterator[Callable[[Mapping[str, Dag]], None]]:
    """Replace the directory atomically, unless it has a file that would not be written again."""
    directory, names = Path(path).resolve(), _FileNameAllocator()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{path}: exists and is not a directory")
    _require_only_passages(directory)
    staging, backup = (
        directory.with_name(f".{directory.name}.{uuid.uuid4().hex[:8]}.partial") for _ in "12"
    )

    def write_passages(dags: Mapping[str, Dag]) -> None:
        for dag in dags.values():
            with write_text(staging / names.allocate_name(dag)) as file:
                file.write(ucca.convert_dag_to_xml(dag))

    try:
        staging.mkdir(parents=True)
        yield write_passages
        for name in _list_files(directory):
            if not (staging / name).exists():
                raise InputError(
                    f"{path}: contains other files, such as {name}; use a new directory"
                )
        if directory.exists():
            shutil.copymode(directory, staging)
            directory.rename(backup)
        staging.rename(directory)
        shutil.rmtree(backup, ignore_errors=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def open_archive_writer(path: StrPath) -> Iterator[Callable[[Mapping[str, Dag]], None]]:
    names = _FileNameAllocator()

    def write_passages(dags: Mapping[str, Dag]) -> None:
        for dag in dags.values():
            content = ucca.convert_dag_to_xml(dag).encode()
            member = tarfile.TarInfo(names.allocate_name(dag))
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

    with (
        replace_file_atomically(path) as temporary_path,
        tarfile.open(temporary_path, _get_tar_mode("w", path)) as archive,
    ):
        yield write_passages


class _FileNameAllocator:
    """Allocates unique file names, from a passage's original name, its id or its position."""

    def __init__(self) -> None:
        self.used_stems: set[str] = set()

    def allocate_name(self, dag: Dag) -> str:
        position = str(len(self.used_stems) + 1)
        if match := _SAFE_NAME.fullmatch(dag.side.get(FILE_KEY, "")):
            stem = match[1]
        else:
            stem = re.sub(r"[^\w.-]|^\W", "_", dag.sentence.id)[:50] or position
        while stem.casefold() in self.used_stems:
            stem += f"-{position}"
        self.used_stems.add(stem.casefold())
        return stem + ".xml"
