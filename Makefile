PYTHON ?= python3
BIN := .venv/bin
EXTRAS := dev
OLD_DSPY := .venv/dspy-3.1.3
INSTALL := $(BIN)/python -m pip install --no-compile

export DO_NOT_TRACK := 1
export HF_HUB_DISABLE_TELEMETRY := 1
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-current test-old-dspy lint setup

demo: setup
	$(BIN)/ctxrot-pipeline run --input sample_traces --outcomes sample_traces/outcomes.csv

docs: setup
	$(BIN)/python -m docs.generate

test: lint test-current test-old-dspy

test-current: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests of durability are of the store's writer, which doesn't use DSPy.
test-old-dspy: $(OLD_DSPY)/.installed
	PYTHONPATH="$(CURDIR)/$(OLD_DSPY)" EXPECTED_DSPY=3.1.3 $(BIN)/pytest tests/recorder \
		--ignore tests/recorder/test_durability.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

# Laid over .venv through PYTHONPATH, so that the recorder is tested on the oldest DSPy too.
$(OLD_DSPY)/.installed: tests/recorder/dspy-3.1.3.txt .venv/.installed
	rm -rf $(OLD_DSPY)
	$(INSTALL) --quiet --no-deps --target $(OLD_DSPY) --requirement $<
	touch $@
