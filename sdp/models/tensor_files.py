"""Tensors in safetensors files, with a checksum for each."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from structpred.files import InputError, replace_file_atomically


class _Manifest(BaseModel):
    """The only metadata entry. safetensors would write several in a random order."""

    notes: str
    checksums: dict[str, int]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: str = "") -> None:
    """Write `tensors` and the text `notes` to `path`, atomically."""
    # safetensors rejects tensors that share memory.
    copies = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
    manifest = _Manifest(notes=notes, checksums=_compute_checksums(copies))
    with replace_file_atomically(path) as temporary:
        metadata = {"manifest": manifest.model_dump_json()}
        temporary.write_bytes(safetensors.torch.save(copies, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """Return the tensors and the notes that `write_tensors` stored.

    Raises:
        InputError: The file is malformed, or a tensor does not match its checksum.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            # Without the copy a tensor keeps the file mapped, and Windows cannot replace it.
            tensors = {name: file.get_tensor(name).clone() for name in names}
        if "manifest" not in metadata:  # format version 1
            return tensors, metadata.get("notes", "")
        manifest = _Manifest.model_validate_json(metadata["manifest"])
    except SafetensorError as error:
        raise InputError(f"{path}: damaged: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: damaged: manifest: {error.errors()[0]['msg']}") from None
    checksums = _compute_checksums(tensors)
    for name in checksums | manifest.checksums:
        if (actual := checksums.get(name)) != (expected := manifest.checksums.get(name)):
            raise InputError(
                f"{path}: damaged: the tensor {name} has the checksum {actual}, expected {expected}"
            )
    return tensors, manifest.notes


def _compute_checksums(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {
        name: zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data)
        for name, tensor in tensors.items()
    }
