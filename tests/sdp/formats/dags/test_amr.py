import random
from dataclasses import replace

import penman
import pytest
from penman.models.amr import model

import sdp
from sdp.corpora import prepare_training_dags

AMR = """\
# A header

# ::id a.1 ::date today
# ::snt Kim Lee wants tea and cake, not (sic) jam
# ::tok Kim Lee wants tea and cake , not ( sic ) jam
(w / want-01~e.2
   :ARG0 (p / person :wiki "Kim_(x)" :name (n / name :op1 "Kim"~e.0 :op2 "Lee"))
   :ARG1~e.4 (a / and :op1 (t / tea~e.3 :poss p) :op2 (c / cake :ARG1-of w))
   :mode expressive)

"""


def parse_triples(text):
    graph = penman.decode(text, model=model)
    return graph.top, set(graph.triples)


def test_an_amr_is_read(read_content):
    (dag,) = read_content(AMR, "in.amr")
    assert str(dag) == (
        '/want-01 [ARG0 /person [name /<name> Kim Lee] [wiki /"Kim_(x)"]] wants '
        "[ARG1 /and [op /tea [poss* /person Kim Lee] tea] and [op /cake cake]] "
        "[ARG1* /cake cake] [mode /=expressive]"
    )
    assert (dag.sentence.id, dag.sentence.text[:7]) == ("a.1", "Kim Lee")
    noncanonical = "\ufeff" + AMR.replace("   :mode", "\n# a note (\n\t:mode").replace(
        "\n", " \r\n"
    )
    assert read_content(noncanonical.rstrip(), "in.amr") == [dag]


def test_an_amr_is_written_verbatim_unless_modified(read_content, write_to_text):
    (dag,) = read_content(AMR, "in.amr")
    assert write_to_text([dag], "out.amr") == AMR
    assert "(w / wish-01" in write_to_text(
        [replace(dag, labels=dag.labels | {0: "wish-01"})], "out.amr"
    )


def test_graph_and_alignments_round_trip_through_the_dag(read_content, write_to_text):
    (dag,) = read_content(write_to_text(read_content(AMR, "in.amr"), "out.dag"), "in.dag")
    round_tripped = write_to_text([dag], "out.amr")
    assert parse_triples(round_tripped) == parse_triples(AMR)
    assert round_tripped.startswith(AMR[: AMR.index("(w")])
    assert all(
        mark in round_tripped for mark in ("want-01~e.2", '"Lee"~e.1', "tea~e.3", "cake~e.5")
    )
    assert parse_triples(write_to_text([replace(dag, side={})], "out.amr")) == parse_triples(AMR)


def generate_amr(rng):
    roles = ":ARG0 :ARG1-of :op1 :op2 :op3 :op :snt1 :prep-on :prep :Terminal :head :consist-of"
    atoms = ["-", "7", '"Kim"', '"Lee"', '"a\\"b"', "imperative", "=x", "<name>", "kim"]
    count = rng.randint(1, 6)
    nodes = [(f"v{n}", [("/", rng.choice(["name", "kim", "7", "<form>"]))]) for n in range(count)]
    for position, node in enumerate(nodes):
        if position:
            rng.choice(nodes[:position])[1].append((rng.choice(roles.split()), node))
        for _ in range(rng.randrange(3)):
            role = rng.choice(roles.split())
            target = rng.choice(atoms + [n[0] for n in nodes])
            node[1].append((role.replace("1-of", "1"), target))
    return "# ::snt on Kim Lee 7\n" + penman.format(penman.Tree(nodes[0]))


def test_any_amr_round_trips(read_content, write_to_text):
    rng = random.Random(0)
    texts = [generate_amr(rng) for _ in range(400)]
    dags = read_content(
        write_to_text(read_content("\n".join(texts), "in.amr"), "out.dag"), "in.dag"
    )
    round_tripped = write_to_text(dags, "out.amr").strip().split("\n\n")
    assert list(map(parse_triples, round_tripped)) == list(map(parse_triples, texts))


def test_labels_are_aligned_to_tokens(read_content):
    text = '# ::snt Cats look up New York\n(l / look-up-05 :ARG0 (c / cat) :ARG1 "New York"~e.4)'
    (dag,) = read_content(text, "in.amr")
    assert str(dag) == '/look-up-05 [ARG0 /cat Cats] look up [ARG1 /"New York" New York]'
    (training_dag,) = prepare_training_dags([dag], full=True)
    assert list(training_dag.labels.values()) == ["<form>-05", "cat", "<string>"]
    assert sdp.evaluate([dag], [training_dag])["smatch"]["F"] == 1


def test_a_graph_needs_no_sentence(read_content, write_to_text):
    dags = read_content(
        write_to_text(read_content("(a / b)\n(c / d :e -)", "in.amr"), "out.dag"), "in.dag"
    )
    assert write_to_text(dags, "out.amr") == "(a / b)\n\n(c / d\n      :e -)\n\n"


def test_any_dag_is_written_as_a_well_formed_amr(any_dag, read_content, write_to_text):
    rng, labels = random.Random(0), ["<name>", "<lemma>-01", "<string>", "-", "=", "a b", '"']
    dags = [any_dag(seed, "amr", ["op", "prep", "ARG0", "a (b", ""]) for seed in range(200)]
    dags = [replace(d, labels={n: rng.choice(labels) for n in d.units[1:]}) for d in dags]
    round_tripped = read_content(write_to_text(dags, "out.amr"), "in.amr")
    assert sdp.evaluate(dags, round_tripped)["smatch"]["F"] > 0.97  # repeated triples merge


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a / b\n :c (d / e)\n", "2: .*lacks 1 closing"),
        ("(a / b\n\n# ::id 2\n(c / d))", "3: .*lacks 1 closing"),
        ("(a / b))", "1: .*follows the graph"),
        ("# ::snt a\nKim left", "2: expected \\("),
        ("# ::snt a\n\n# ::snt b\n(a / b)", "3: a second ::snt"),
        ("(a / b)\n# ::snt b", "2: a sentence without a graph"),
        ("(a / b\n / c)", "2: "),
        ("(a / b :c ())", "1: .*empty"),
        ("(a / b :c)", "1: .*lacks a concept, or"),
        ("(a :c d)", "1: .*lacks a concept"),
        ("(a / b :c (a / d))", "1: .*defined twice"),
        ("# ::snt one\n(a / b~e.1)", "2: .*aligned past"),
        ('# ::tok a b\n# ::tokens ["ab"]\n(a / b~e.0)', "3: ::tok and ::tokens differ"),
        ('# ::tokens ["a", 1]\n(a / b)', "2: expected a JSON list of strings"),
        ("(a / b :c " * 101, "1: .*nested over 100"),
        ("(a / b" + "\n:c d" * 30_000, r"\d+: .*over 100,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_amr_raises_with_its_line_number(read_content, text, message):
    with pytest.raises(sdp.InputError, match=f"in.amr:{message}"):
        read_content(text, "in.amr")


def test_mutated_amrs_are_read_or_raise_input_error(fuzz_reader):
    fuzz_reader(AMR, "in.amr", ["(", ")", '"', ":", "/", "~", "~9", "#", "\\", " p ", "\u2028"])


def test_real_amrs_round_trip(shared, read_content, write_to_text):
    text = (shared / "data/amr-wiki25/wiki25.amr").read_text()
    dags = read_content(text, "in.amr")
    assert write_to_text(dags, "out.amr").strip() == text.strip()
    round_tripped = write_to_text(read_content(write_to_text(dags, "out.dag"), "in.dag"), "out.amr")
    assert [*map(parse_triples, round_tripped.strip().split("\n\n"))] == [
        *map(parse_triples, text.strip().split("\n\n"))
    ]


@pytest.mark.parametrize(
    "comments",
    [
        "# ::snt Dogs bark ::id a",
        "# ::id a ::snt Dogs bark ::date today",
        "#::id a\n# ::snt-type body ::tok Dogs bark ::alignments 0-1",
        "# ::id a\n# ::snt Dogs, bark!\n# ::tokens Dogs bark",
    ],
)
def test_a_value_ends_at_the_next_key(read_content, comments):
    (dag,) = read_content(f"{comments}\n(b / bark-01)", "in.amr")
    assert (dag.sentence.id, dag.sentence.forms) == ("a", ("Dogs", "bark"))


def test_alignments_index_the_token_list(read_content):
    comments = '# ::snt Jo\'s raft sank here\n# ::tokens ["Jo", "\'s", "raft", "sank", "here"]\n'
    (dag,) = read_content(comments + "(s / sink-01~e.3 :ARG1 (b / boat~e.2))", "in.amr")
    assert str(dag) == "/sink-01 [ARG1 /boat raft] sank"


def test_generated_tokens_and_alignments_round_trip(read_content, write_to_text):
    rng, dags = random.Random(0), []
    for number in range(100):
        forms = rng.choices(["a", "New York", "::id", "x::y", "#::z", "[", '"', "\n"], k=4)
        edges = [(0, 5, "ARG0"), (0, 4, "Terminal"), (5, 2, "Terminal")]
        sentence = sdp.Sentence(forms, id=str(number))
        dags.append(sdp.Dag(sentence, edges, "amr", {0: "go-02", 5: "boy"}))
    round_tripped = read_content(write_to_text(dags, "out.amr"), "in.amr")
    assert [(dag.sentence, dag.yields) for dag in round_tripped] == [
        (d.sentence, d.yields) for d in dags
    ]
