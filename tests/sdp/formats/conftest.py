import random

import pytest

import sdp


@pytest.fixture
def read_content(tmp_path):
    """Reads text or bytes through a file called `name`, which may end in `:part`."""

    def read_content(content, name="in.sdp"):
        path = tmp_path / name.partition(":")[0]
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sdp.read(tmp_path / name)

    return read_content


@pytest.fixture
def write_to_text(tmp_path):
    def write_to_text(graphs, name):
        sdp.write(tmp_path / name, graphs)
        return (tmp_path / name.partition(":")[0]).read_bytes().decode()

    return write_to_text


@pytest.fixture
def fuzz_reader(read_content):
    """Each mutation of `sample` must be readable, drawable and scorable, or raise `InputError`."""

    def fuzz_reader(sample, name, patches, trial_count=400):
        rng, outcomes = random.Random(0), set()
        for _ in range(trial_count):
            start = rng.randrange(len(sample))
            patch = rng.choice(["", "\n", "\0", " ", *patches])
            try:
                graphs = read_content(
                    sample[:start] + patch + sample[start + rng.choice([0, 1, 9, 900]) :], name
                )
                sdp.draw(graphs[0])
                outcomes.add("read")
                sdp.evaluate(graphs, graphs)
            except sdp.InputError:
                outcomes.add("rejected")
        assert outcomes == {"read", "rejected"}

    return fuzz_reader
