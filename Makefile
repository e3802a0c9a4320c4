PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
SUDO = $(if $(filter 0,$(shell id -u)),,sudo -n)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test test-slow test-downloads test-arm test-windows test-gpu fuzz browser webgpu runtimes headers nvidia emulators lint typecheck bench docs

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/pytest -q -rsfE -n auto --dist loadgroup -m "not slow and not downloads"

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -rsfE -n auto --dist loadgroup -m "slow and not downloads"

test-downloads: .venv/installed-dev
	$(BIN)/pytest -q -rsfE -n auto --dist loadgroup -m downloads

# The demo and a share of the tests, on another system's Python. `make test-arm ARGS=tests/ir` runs other tests.
EMULATED = pytest -q -rfE -n auto --dist loadgroup -p no:cacheprovider
test-arm test-windows: test-%: .tools/%/installed
	.tools/$*/python examples/demo.py
	.tools/$*/python -m $(EMULATED) $(or $(ARGS),@.ci/platforms/$*.txt)

emulators: .tools/arm/installed .tools/windows/installed

.tools/arm/installed .tools/windows/installed: .tools/%/installed: .ci/platforms/%.sh .venv/installed
	rm -rf $(@D)
	CONDA="$(CONDA)" SUDO="$(SUDO)" $< $(@D) $(BIN)/pip \
		numpy onnx onnxruntime llvmlite onnx-ir platformdirs ml_dtypes pytest pytest-xdist hypothesis mpmath scipy
	touch $@

# All that concerns GPUs, on what is there. It starts by saying what that is.
test-gpu: nvidia $(if $(shell command -v nvidia-smi),,webgpu)
	$(BIN)/python tests/backends/gpu/whereabouts.py
	$(BIN)/pytest -q -rsfE -n auto --dist loadgroup tests/backends/gpu tests/fuzzing/test_gpu_programs.py $(ARGS)

# NVIDIA's assembler and headers, and onnxruntime's CUDA provider, for the tests of CUDA that need no GPU. Linux only.
nvidia: .venv/installed-dev .tools/cuda/installed
	$(BIN)/pip install -q --no-deps ziglang 'nvidia-cuda-nvcc==13.*' 'nvidia-cuda-runtime==13.*' 'nvidia-cuda-crt==13.*'

.tools/cuda/installed: | .venv/installed
	rm -rf $(@D)
	$(BIN)/pip install -q --no-deps --target $(@D) 'onnxruntime-gpu==1.32.*'
	touch $@

# Zig's clang with the headers of every system, and onnxruntime's header, against which foreign calls are checked.
headers: .venv/installed-dev .tools/onnxruntime/installed
	$(BIN)/pip install -q ziglang

.tools/onnxruntime/installed:
	@test -n "$(CONDA)" || { echo "the header comes from conda-forge: install micromamba, mamba or conda" >&2; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge --no-deps 'onnxruntime-cpp=*=*cpu*'
	touch $@

# New generated programs and damaged files, this many of each kind.
PROGRAMS ?= 10000
fuzz: .venv/installed-dev
	TRACER_FUZZ_PROGRAMS=$(PROGRAMS) TRACER_CACHE_MB=0 $(BIN)/pytest -q -rsfE -n auto tests/fuzzing

# Chromium, for the tests of the viewer's page: the system's where apt has it, and otherwise Playwright's.
browser: .venv/installed-dev
	command -v "$$TRACER_BROWSER" || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends chromium; } \
		|| $(BIN)/python -m playwright install chromium

# The WebGPU provider, and a Vulkan driver that needs no GPU, for the tests of providers. Debian 12's lavapipe is too old.
webgpu: .venv/installed-dev .tools/lavapipe/installed
	$(BIN)/pip install -q -e '.[webgpu]'

.tools/lavapipe/installed:
	@test -n "$(CONDA)" || { echo "lavapipe comes from conda-forge: install micromamba, mamba or conda" >&2; exit 1; }
	rm -rf $(@D)
	"$(CONDA)" create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge 'mesa-lavapipe>=26' libvulkan-loader
	touch $@

# OpenVINO and onnxruntime-web, in which exported files are tested. Without its dependencies, OpenVINO has no telemetry.
runtimes: .venv/installed-dev
	$(BIN)/pip install -q --no-deps openvino
	npm install --silent --no-audit --no-fund --prefix .tools/web onnxruntime-web

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping of pyproject.toml, so it reads a copy laid out as installed.
typecheck: .venv/installed-dev
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -R tracer build/typecheck/ && cp -R ir backends build/typecheck/tracer/
	cd build/typecheck && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p tracer

# The reference, and the site in build/site. A warning, such as that of a broken link, is an error.
docs: .venv/installed-dev
	$(BIN)/python docs/generate_reference.py
	$(BIN)/sphinx-build -q -E -W -c docs . build/site
	@echo "Open build/site/README.html"

bench: .venv/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
