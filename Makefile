PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test lint typecheck bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping of pyproject.toml, so it reads a copy laid out as installed.
typecheck: .venv/installed-dev
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -R tracer build/typecheck/ && cp -R ir backends build/typecheck/tracer/
	cd build/typecheck && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p tracer

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
