import random
import re
import tracemalloc

from sdp import InputError
from sdp.formats import blocks

SAMPLE = "#1\n1\ta b\t#\n2\t_\tc\n\n# note\n#2\n1\td\te\n\n1\tf\tg\n2\th\ti\n\n"


def read_blocks_or_error(path):
    try:
        actual = blocks.read_sentence_blocks(path, re.compile(r"#\S+"))
        return [(each.comments, each.split_rows(), list(each.line_numbers)) for each in actual]
    except InputError as error:
        return str(error)


def test_the_canonical_fast_path_equals_the_line_reader(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "in"
    for _ in range(600):
        start = rng.randrange(len(SAMPLE))
        patch = rng.choice(["", "\n", "\n\n", " ", "\t", "#", "\ufeff", "#3\n"])
        path.write_text(SAMPLE[:start] + patch + SAMPLE[start + rng.randrange(3) :], "utf-8")
        fast_path_result = read_blocks_or_error(path)
        with monkeypatch.context() as patched:
            patched.setattr(blocks, "_parse_canonical_block", lambda *_: None)
            assert read_blocks_or_error(path) == fast_path_result


def test_ragged_rows_give_no_columns_even_if_the_cells_add_up(tmp_path):
    (tmp_path / "in").write_text("1\ta\n2\tb\tc\td\n\n1\ta\n2\tb\n\n")
    ragged, even = blocks.read_sentence_blocks(tmp_path / "in", re.compile("#"))
    assert (ragged.split_columns(), even.split_columns()) == ([], [["1", "2"], ["a", "b"]])


def test_a_very_wide_row_raises_before_it_is_split(tmp_path):
    path = tmp_path / "in"
    for ending in ("", "\n\n", " \n"):
        path.write_text("#1\n1" + "\tab" * 1_000_000 + ending)
        tracemalloc.start()
        actual, (_, peak) = read_blocks_or_error(path), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert actual == f"{path}:2: the row has over 20,000 columns"
        assert peak < 8 * path.stat().st_size
