PYTHON ?= python3
BIN := .venv/bin
EXTRAS := plot,spacy,tensorboard,transformers

.PHONY: setup demo docs test test-gpu test-oldest lint bench bench-gpu

setup: .venv/installed

# pip compiles bytecode on one core, and not for an editable package. Some files are for other Pythons.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[test,lint,docs,$(EXTRAS)]"
	-$(BIN)/python -m compileall -qq -j0 -x '/tests?/|/transformers/models/' .venv/lib structpred sdp testing
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/mkdocs build

test: setup
	$(MAKE) --jobs 2 lint docs
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

bench: setup
	$(BIN)/python -m benchmarks

test-gpu: setup
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('error: no CUDA device')"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 \
		tests/structpred/backends tests/structpred/contracts/test_structure_contract.py tests/sdp/test_cuda.py

bench-gpu: setup .venv-gpu-peers/installed
	STRUCTPRED_TRITON=1 PYTHONPATH=.venv-gpu-peers $(BIN)/python -m benchmarks --gpu

# The peers use the project's torch, so that both sides run the same build.
.venv-gpu-peers/installed: benchmarks/gpu/requirements.txt | setup
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv-gpu-peers --requirement $<
	touch $@

# Each dependency at the oldest version that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	grep -oE '[[:alnum:]_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/pins.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/pins.txt --editable ".[test,$(EXTRAS)]"
	OMP_NUM_THREADS=1 .venv-oldest/bin/python -m pytest --numprocesses 2 --dist worksteal
