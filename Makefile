# Each target sets up what it needs, in .venv and build/.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
CLANG ?= $(shell ls /usr/bin/clang++-[0-9]* 2> /dev/null | sort -V | tail -n 1 | grep . || echo clang++)
FUZZ_SECONDS ?= 420
CUDA = $(or $(FOVEAL_CUDA),AUTO)
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# The instruction set that torch would choose here.
NATIVE_ISA = $(subst default,baseline,$(or $(ATEN_CPU_CAPABILITY),$(shell \
  grep -sqw avx512vl /proc/cpuinfo && echo avx512 || { grep -sqw avx2 /proc/cpuinfo && echo avx2; }),default))
# These builds are for this machine: its GPUs, or else one architecture. `make wheel` sets its own list.
export TORCH_CUDA_ARCH_LIST ?= $(if $(shell nvidia-smi --list-gpus 2> /dev/null | grep ^GPU),native,9.0)
SETTINGS = -DFOVEAL_CUDA=$(CUDA) -DFOVEAL_ONLY_ISA=$(ONLY_ISA)
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

CXX_FILES := $(shell find include src tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')

.PHONY: configure build demo test test-arm test-windows gpu-check bench sweep counts host-cost known fuzz compatibility wheel docs lint mypy tidy format clean

# The libraries are installed into the source package, which then has the layout of a wheel.
INSTALL = cmake --install $(BUILD) --prefix python/foveal > /dev/null
build: configure
	cmake --build $(BUILD) --target foveal --parallel $(JOBS)
	$(INSTALL)

# The demo compiles only the kernels that this machine runs. The next `make build` adds the others.
demo: ONLY_ISA = $(NATIVE_ISA)
demo: build
	python examples/find_patch.py $(PHOTO)

ifdef ONLY
test: ONLY_ISA = $(NATIVE_ISA)
test: build
	$(if $(filter simulated,$(BACKEND)),cmake --build $(BUILD) --target foveal_simulated --parallel $(JOBS))
	python tools/run_tests.py --build=$(BUILD) --backend=$(or $(BACKEND),cpu) --only=$(ONLY)
else
test: configure $(VENV)/openvino.stamp
	cmake --build $(BUILD) --parallel $(JOBS)
	$(INSTALL)
	$(BUILD)/tests/cpp/foveal_tests --gtest_brief=1
	python tools/run_tests.py --build=$(BUILD) $(if $(ALL),--all)
endif

test-arm: build $(BUILD)-arm/build.ninja
	cmake --build $(BUILD)-arm --target foveal_tests foveal_replay --parallel $(JOBS)
	tests/arm/run $(BUILD)-arm

test-windows: build
	tests/windows/run $(BUILD)-windows

gpu-check: ONLY_ISA = $(NATIVE_ISA)
gpu-check: build
	mkdir -p out
	foveal gpu-check --report out/gpu-check.md

bench: build $(VENV)/openvino.stamp
	python benchmarks/run.py $(ROWS)

sweep: build
	python benchmarks/sweep.py $(ROWS)

counts: build
	cmake --build $(BUILD) --target foveal_counted --parallel $(JOBS)
	PYTHONPATH=tools python benchmarks/counts.py $(BUILD) $(ROWS)

host-cost: build
	cmake --build $(BUILD) --target foveal_simulated --parallel $(JOBS)
	PYTHONPATH=tools python benchmarks/host_cost.py $(BUILD)

known: build
	PYTHONPATH=tests python tools/known_functions.py $(BUILD)/releases $(LIBRARIES)

fuzz: $(BUILD)-fuzz/build.ninja
	cmake --build $(BUILD)-fuzz --target foveal_tests foveal_fuzzer --parallel $(JOBS)
	tests/fuzz/run $(BUILD)-fuzz $(FUZZ_SECONDS)

wheel: $(VENV)/requirements.stamp
	python tools/build_wheel.py $(BUILD)-wheel dist

compatibility: build $(if $(WHEEL),,wheel)
	python tools/compatibility.py $(or $(WHEEL),dist/foveal-*manylinux*.whl) $(OPTIONS)

docs: build
	sphinx-build --quiet --fail-on-warning --fresh-env docs/api out/api
	@echo "The API reference is out/api/index.html"

lint: configure
	@clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	$(MAKE) --no-print-directory --jobs=2 mypy tidy

mypy: $(VENV)/requirements.stamp
	mypy

tidy: configure
	python tools/tidy.py $(BUILD)

format: $(VENV)/requirements.stamp
	@clang-format -i $(CXX_FILES)
	ruff format

clean:
	rm -rf $(BUILD) $(BUILD)-arm $(BUILD)-fuzz $(BUILD)-wheel $(BUILD)-windows dist out python/foveal/lib python/foveal/include

$(VENV)/requirements.stamp: requirements-dev.txt requirements-excluded.txt requirements-alone.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirements requirements-dev.txt \
	  --excludes requirements-excluded.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps --requirements requirements-alone.txt
	echo "$(CURDIR)/python" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/foveal-source.pth"
	printf '#!$(BIN)/python\nfrom foveal.__main__ import main\nmain()\n' > $(BIN)/foveal && chmod +x $(BIN)/foveal
	touch $@

# Without its dependencies, because one of them sends telemetry.
$(VENV)/openvino.stamp: $(VENV)/requirements.stamp
	uv pip install --quiet --python $(BIN)/python --no-deps openvino==2026.5.1
	touch $@

# NVIDIA's compiler, for a machine without the toolkit: set CUDA_HOME to $(VENV)/nvcc/nvidia/cu13.
$(VENV)/nvcc.stamp: $(VENV)/requirements.stamp
	uv pip install --quiet --python $(BIN)/python --target $(VENV)/nvcc "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*"
	ln -sfn lib $(VENV)/nvcc/nvidia/cu13/lib64
	ln -sf libcudart.so.13 $(VENV)/nvcc/nvidia/cu13/lib/libcudart.so
	touch $@

configure: $(VENV)/requirements.stamp
	@[ $(BUILD)/settings -nt $< ] && [ "$$(cat $(BUILD)/settings)" = "$(SETTINGS)" ] || { \
	  cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DFOVEAL_TESTS=ON $(SETTINGS) \
	    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON && echo "$(SETTINGS)" > $(BUILD)/settings; }

$(BUILD)-fuzz/build.ninja: $(VENV)/requirements.stamp
	CXX=$(CLANG) cmake -S . -B $(@D) -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DFOVEAL_TESTS=ON \
	  -DFOVEAL_SANITIZE=ON -DFOVEAL_CUDA=OFF
	touch $@

# Of the packages that torch asks for, its CPU library needs only these two.
$(BUILD)-arm/build.ninja: $(VENV)/requirements.stamp
	tests/arm/install-tools
	uv pip install --quiet --python $(BIN)/python --python-platform aarch64-manylinux_2_28 --target $(@D)/packages \
	  --no-deps $(shell grep '^torch==' requirements-dev.txt) 'nvidia-cuda-runtime==13.2.*' 'nvidia-cuda-cupti==13.2.*'
	cmake -S . -B $(@D) -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	  -DFOVEAL_TORCH_ROOT=$(abspath $(@D))/packages/torch -DFOVEAL_TESTS=ON -DFOVEAL_CUDA=OFF \
	  -DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=NEVER -DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest -DBUILD_GMOCK=OFF
	touch $@
