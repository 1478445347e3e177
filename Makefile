# `make demo` and `make test` each do all their own set-up, in .venv.

PYTHON ?= python3
# The torch to install, as pip would be asked for it: make test TORCH=torch==2.11.0
TORCH ?= torch==2.14.1
# One architecture of each generation: sm_86 compiles much as sm_80 does, and sm_100 as sm_120.
# Other cards run sm_80's code or the PTX.
ARCHITECTURES = $(or $(TORCH_CUDA_ARCH_LIST),7.5;8.0;9.0+PTX;12.0)
# The oldest and the newest that we support, as in tests/backends/test_triton.py.
TRITONS := build/triton-3.2 build/triton-3.9

WITH ?= torch
TEST_TOOLS := cmake expecttest hypothesis matplotlib ninja onnxruntime onnxscript pybind11 pytest pytest-xdist \
	"setuptools>=77" transformers

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# .venv is installed without bytecode. Unless its first use may write some, each process that the
# tests start compiles torch afresh, which triples the time of its imports.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --no-compile
NATIVE = $(shell find csrc tests bench -name '*.h' -o -name '*.c' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
BUILD_INPUTS := $(shell find csrc -type f) $(wildcard build_support/*.py) CMakeLists.txt setup.py pyproject.toml

.PHONY: demo test test-quick test-torch test-aarch64 wheel lint format dependencies extension

# On the GPU if torch sees one, where nn.LSTM is cuDNN.
DEVICE = $(shell $(BIN)/python -c 'import torch; print("cuda" if torch.cuda.is_available() else "cpu")')
demo: .venv/for-demo
	$(BIN)/python -m aalstm_cuda
	$(BIN)/python -m bench quick --seconds 3 --device $(DEVICE)
	$(BIN)/python -m examples.two_aspects --device $(DEVICE)

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-quick: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not (native_build or slow or target(simulated=True))"

# The modules, autograd and compilation under another torch: make test-torch WITH=torch==2.11.0
# The compiled code links to no torch, so whichever build is in the checkout serves.
test-torch: .venv/for-demo
	$(BIN)/python -m venv --clear build/other-torch
	build/other-torch/bin/python -m pip install "$(WITH)" $(TEST_TOOLS)
	build/other-torch/bin/python -m pytest -n 2 --dist worksteal tests/layer tests/pytorch tests/switch \
		-m "not target(simulated=True)"

# Needs aarch64-linux-gnu-g++ and qemu-aarch64: Debian's g++-aarch64-linux-gnu and qemu-user.
test-aarch64: .venv/installed
	$(BIN)/python -m pytest tests/aarch64/check.py

# For every usual GPU, whichever are here. libgomp stays out, so that the kernel shares torch's threads.
wheel:
	$(PYTHON) -m venv --clear build/wheel
	build/wheel/bin/python -m pip install auditwheel patchelf
	AALSTM_CUDA=1 CUDA_VISIBLE_DEVICES= TORCH_CUDA_ARCH_LIST= \
		build/wheel/bin/python -m pip wheel --no-deps --wheel-dir build/wheel .
	PATH="$(CURDIR)/build/wheel/bin:$$PATH" \
		auditwheel repair --exclude libgomp.so.1 --wheel-dir dist build/wheel/*.whl

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(NATIVE)

# Either install leaves a stamp. The full one also serves the demo.
.venv/installed: $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(MAKE) -j 2 dependencies extension
	touch $@ .venv/for-demo

# The dev extra's, by themselves, so that pip unpacks them while the compilers run.
LIST_DEV := import tomli; extras = tomli.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
	print(*(each for name in ("absa", "bench", "dev") for each in extras[name] if "aalstm" not in each), sep="\n")
dependencies:
	$(INSTALL) tomli
	$(BIN)/python -c '$(LIST_DEV)' > .venv/requirements.txt
	$(INSTALL) "$(TORCH)" -r .venv/requirements.txt
	$(MAKE) $(TRITONS)

extension:
	MAKEFLAGS= TORCH_CUDA_ARCH_LIST="$(ARCHITECTURES)" $(INSTALL) --no-deps -e .

# Where there is no such wheel, the test that wants it is skipped.
build/triton-%:
	-$(INSTALL) --no-deps --target $@ "triton==$*.*"

# No test tools, and no CUDA module unless there is a card to run it.
CUDA_SWITCH := from build_support import driver; print("" if driver.query().cards else 0)
.venv/for-demo: $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	rm -f .venv/installed
	AALSTM_CUDA=$${AALSTM_CUDA-$$($(BIN)/python -c '$(CUDA_SWITCH)')} \
		$(INSTALL) "$(TORCH)" numpy -e .
	touch $@
