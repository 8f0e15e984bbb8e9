import json
import shutil

import pytest
import torch

import sdp
from sdp import InputError


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda b: b.replace(b'version": 2', b'version": 99'), "format version 99"),
        ("config.json", lambda b: b.replace(b'"rank": 8', b'"rank": 9'), "does not match"),
        ("config.json", lambda b: b[:50], "config.json: damaged"),
        ("vocabularies.json", lambda b: b"{}", "vocabularies.json: damaged"),
        ("weights.safetensors", lambda b: b[:-9], "weights.safetensors: damaged"),
    ],
)
def test_a_damaged_model_gets_a_clear_message(joint_model, tmp_path, name, damage, message):
    copy = shutil.copytree(joint_model, tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        sdp.load(copy)


def copy_with_json_edit(model, directory, name, edit):
    shutil.copytree(model, directory, dirs_exist_ok=True)
    content = json.loads((directory / name).read_text("utf-8"))
    edit(content)
    (directory / name).write_text(json.dumps(content))
    return directory


@pytest.mark.parametrize("size", ["lstm_size", "mlp_size", "vector_size", "rank"])
def test_oversized_settings_raise_before_the_network_is_built(
    joint_model, tmp_path, monkeypatch, size
):
    oversized_settings = {size: 8192, "lstm_layers": 16}
    copy = copy_with_json_edit(
        joint_model, tmp_path, "config.json", lambda c: c["settings"].update(oversized_settings)
    )
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", None)
    with pytest.raises(InputError, match="does not match"):
        sdp.load(copy)


@pytest.mark.parametrize(
    "damage",
    [
        *({"structures": each} for each in ([[1, 999]], [[-1, 1]], [[1]], [[2, 1], [1, 1]])),
        *({"tasks": each} for each in ([0, 9], [-1, 0], [1, 1], [0])),
    ],
)
def test_out_of_range_indices_raise_on_loading(joint_model, tmp_path, damage):
    def edit(content):
        content["output"]["couplings"][0].update(damage)

    with pytest.raises(InputError, match=r"vocabularies.json: damaged: .* out of range"):
        sdp.load(copy_with_json_edit(joint_model, tmp_path, "vocabularies.json", edit))
