import pytest

import sdp


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("sdp", "#SDP 2015\n#1\n1\ta\ta\tX\t+\t-\t_\n\n"),
        ("tt", "#1\n1\ta\ta\tX\n"),
        ("conllu", "1\ta\ta\tX\t_\t_\t0\troot\t_\t_\n\n"),
        ("amr", "(a / apple)\n\n"),
        ("dag", '{"scheme":"sdp","forms":["a"]}\n'),
    ],
)
def test_convert_reports_trailing_comments(tmp_path, suffix, text):
    source = tmp_path / f"source.{suffix}"
    source.write_text(text + "# the end\n\n\n# of the file\n")
    line_number = text.count("\n") + 1
    with pytest.warns(UserWarning, match=f"source.{suffix}:{line_number}: .* dropped") as caught:
        sdp.convert(source, tmp_path / f"target.{suffix}")
    assert len(caught) == 1
    assert len(sdp.read(tmp_path / f"target.{suffix}")) == 1
