from sdp.cli.output import print_table


def test_a_table_escapes_control_characters_and_stays_aligned(capsys):
    print_table([["\x1b[2JA", "1"], ["B", "22"]])
    assert capsys.readouterr().out == "\\x1b[2JA   1\nB         22\n"


def test_a_table_is_neither_truncated_nor_read_as_markup(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    name = "[bold]:dog: " + "x" * 300
    print_table([[name, "1"]])
    assert capsys.readouterr().out == f"{name}  1\n"
