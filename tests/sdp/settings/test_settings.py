import re
from pathlib import Path

import pytest

import sdp
from sdp import InputError
from sdp.settings import Settings, parse_assignment, resolve_settings

TESTS_DIRECTORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("overrides", "requirement"),
    [
        ({"oracle": "eager"}, "variant = transition"),
        ({"variant": "freda3", "mlp_layers": 3}, "variant = transition"),
        ({"variant": "transition", "constraints": {"t": ["tree"]}}, "a graph parser"),
        ({"variant": "transition", "pruner_threshold": 0.5}, "a graph parser"),
        ({"encoder_layers": 4}, "an encoder"),
        ({"variant": "transition", "companions": ["a.conllu"]}, "syntax = conllu"),
    ],
)
def test_an_unused_setting_raises(overrides, requirement):
    with pytest.raises(
        InputError, match=f"{list(overrides)[-1]} would have no effect: it needs {requirement}"
    ):
        resolve_settings("default", None, overrides)


def test_a_transition_model_rejects_constraints_and_solvers():
    model_directory = TESTS_DIRECTORY / "compatibility/models/transition-1"
    with pytest.raises(InputError, match="constraints would have no effect"):
        sdp.load(model_directory, constraints={"semantic": ["tree"]})
    with pytest.raises(InputError, match="uses no solver"):
        sdp.load(model_directory).parse([["the", "poet"]], solver="exact")


@pytest.mark.parametrize(
    "text",
    ["one_top,acyclic", "[one_top, acyclic]", '["one_top", "acyclic"]', "['one_top','acyclic']"],
)
def test_list_items_may_be_quoted_or_unquoted(text):
    values = {}
    for assignment in f"constraints.dm={text}", "constraints.pas=", "betas=0.5,0.6", "frames=false":
        parse_assignment(assignment, values)
    settings = resolve_settings("default", None, values)
    assert settings.constraints == {"dm": ["one_top", "acyclic"], "pas": []}
    assert (settings.betas, settings.frames) == ((0.5, 0.6), False)


def test_settings_in_a_toml_table_raise_with_a_hint(tmp_path):
    (tmp_path / "a.toml").write_text("[training]\nepochs = 2")
    with pytest.raises(InputError, match=r"top level, not under \[training\]"):
        resolve_settings("default", tmp_path / "a.toml", {})


def test_the_manual_names_every_setting():
    pages = (
        TESTS_DIRECTORY.parent / f"docs/{name}.md" for name in ("settings", "transition-parser")
    )
    rows = re.findall(r"^\| (`.*?) \|", "".join(page.read_text("utf-8") for page in pages), re.M)
    assert set(Settings.model_fields) <= set(re.findall(r"\w+", " ".join(rows)))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("constraints", "tree", "acyclic"),
        ("deterministic", "A", "B"),
        ("higher_order", "siblings", "coparents"),
    ],
)
@pytest.mark.parametrize("task", ["b", "en.ud", "é", '"en.ud"'])
def test_settings_by_task_are_merged(tmp_path, name, old, new, task):
    config, overrides, unquoted_task = tmp_path / "c.toml", {}, task.strip('"')
    config.write_text(f'[{name}]\na = ["{old}"]\n"{unquoted_task}" = ["{old}"]', "utf-8")
    parse_assignment(f"{name}.{task}={new}", overrides)
    assert getattr(resolve_settings("default", config, overrides), name) == {
        "a": [old],
        unquoted_task: [new],
    }
