"""The compiled tokenizer, against `str.split`, `float` and `int`."""

import random

import numpy as np
import pytest

from structpred.files import InputError
from structpred.formats.number_reader import NumberReader


def create_reader(text):
    return NumberReader("a.uai", [(1, text)])


def test_numbers_match_float_without_splitting_the_text():
    generator = np.random.default_rng(0)
    values = generator.normal(size=3000) * 10.0 ** generator.integers(-200, 200, 3000)
    tokens = [format(v, spec) for v in values.tolist() for spec in ("", ".3E", "+.25g", ".20f")]
    reader = create_reader(" \t\n\xa0".join(tokens))
    numbers = reader.read_floats(len(tokens), "numbers")
    np.testing.assert_allclose(numbers, list(map(float, tokens)), rtol=4.5e-16)
    assert "tokens" not in vars(reader)


def test_short_decimals_are_rounded_correctly():
    tokens = ["0.1", "0.3", ".7", "5.", "1e-4", "123456.789", "-0.000123", "1E22", "007"]
    assert create_reader(" ".join(tokens)).read_floats(9, "").tolist() == list(map(float, tokens))


def test_random_tokens_are_accepted_exactly_when_python_accepts_them():
    generator = random.Random(0)
    for _ in range(4000):
        token = "".join(generator.choices("0011234+-.eE_x٢", k=generator.randint(1, 5)))
        for convert, read in (
            (float, lambda reader: reader.read_floats(1, "numbers")),
            (int, lambda reader: reader.read_integers(1, "numbers", low=-99_999)),
        ):
            try:
                expected = convert(token)
            except ValueError:
                with pytest.raises(InputError, match="expected numbers as"):
                    read(create_reader(token))
            else:
                assert list(read(create_reader(token))) == pytest.approx([expected], 1e-15, 0)


def test_lists_continue_after_a_token_that_only_python_reads():
    lengths, entries = create_reader("2 5 6 1 ٢ 0 2 7 8 9").read_integer_lists(4, "items", 3, 8)
    assert (lengths.tolist(), entries.tolist()) == ([2, 1, 0, 2], [5, 6, 2, 7, 8])
