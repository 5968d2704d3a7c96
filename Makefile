PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
VERSIONS ?= 3.11:2.6.0 3.12:2.9.1 3.11:2.13.0 3.13:2.15.0 3.11:2.16.0
BIN := $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -n auto
PORTABLE := TORCHSAN_TRACER=portable
# The tests that depend most on how writes are traced.
TRACING := tests/checks/test_frozen.py tests/checks/test_overwritten.py tests/checks/test_watch.py \
	tests/kinds/test_run.py tests/undo/test_protect.py tests/undo/test_state_machine.py \
	-k 'not test_run.py or saved_overwritten or untracked_write or view_write or stale_weights or mutated_input'

.PHONY: demo test test-all test-versions test-newest ecosystem lint bytecode

demo: $(VENV)/.core
	@echo '$$ torchsan run examples/channel_mean.py'
	@! $(BIN)/torchsan run examples/channel_mean.py
	@echo; echo '$$ torchsan run --protect examples/channel_mean.py'
	@$(BIN)/torchsan run --protect examples/channel_mean.py

test: $(VENV)/.dev bytecode
	$(PYTEST)
	$(PYTEST) --simcuda
	$(PORTABLE) $(PYTEST) $(TRACING)
	$(PYTEST) --fake-key-taken $(TRACING)

# The whole of every sweep that `make test` samples, and the tests again in the portable way of tracing.
test-all: $(VENV)/.dev bytecode
	$(PYTEST) -m exhaustive
	$(PYTEST) -m exhaustive --simcuda
	$(PORTABLE) $(PYTEST)
	$(PORTABLE) $(PYTEST) --simcuda

# The tests under each pair of Python and torch in VERSIONS, in an environment of its own. uv shares files between them.
test-versions: $(VENV)/.dev
	@for pair in $(VERSIONS); do \
		python=$${pair%:*}; torch=$${pair#*:}; venv=.venv-$$python-$$torch; \
		echo "Python $$python, torch $$torch"; \
		{ test -d $$venv || PYENV_VERSION=$$python $(BIN)/uv venv --quiet --seed --python $$python $$venv; } && \
		$(BIN)/uv pip install --quiet --compile-bytecode --python $$venv \
			torch==$$torch -r requirements-dev.txt --editable '.[fast]' && \
		$$venv/bin/python -m compileall -q src && \
		$$venv/bin/python -m pytest -n auto --quiet || exit 1; \
	done

# After test-versions: the whole sweeps of protect under the last of VERSIONS, in both ways of tracing.
test-newest:
	@for way in fast portable; do \
		TORCHSAN_TRACER=$$way .venv-$(subst :,-,$(lastword $(VERSIONS)))/bin/python -m pytest -n auto --quiet \
			-m exhaustive tests/undo || exit 1; \
	done

# Public libraries under torchsan, compared with a reviewed list. For the options: make ecosystem ARGS=--help
ecosystem: $(VENV)/.dev
	$(BIN)/python -m ecosystem $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests start hundreds of Pythons. Under PYTHONDONTWRITEBYTECODE each would compile torchsan anew.
bytecode: $(VENV)/.dev
	$(BIN)/python -m compileall -q src tests/support

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet $(TORCH) numpy --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements-dev.txt
	$(BIN)/pip install --quiet $(TORCH) --requirement requirements-dev.txt --editable '.[fast]'
	touch $@
