# Short names for the CMake presets and scripts/. Each target installs what it lacks.

MODEL = HuggingFaceTB/SmolLM2-1.7B-Instruct
PROMPT = Explain in a few sentences why the sky is blue.
PREFIX ?= /usr/local

# These reach the shell through the environment, unexpanded, so any quote or $ in them is text.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT

BUILD = build/release
TEST_PYTHON = scripts/python.sh test
# With this the OpenVINO tests use the test environment's wheel, and fail rather than skip without.
TEST_OPENVINO = NYBBLE_OPENVINO=$$($(TEST_PYTHON) -c 'import sys; print(sys.prefix)')
TEST_RELEASE = $(TEST_PYTHON) -m pytest tests/release/test_program.py

.PHONY: all run test test-all test-sanitize fuzz lint format bench openvino python wheel install clean
.PHONY: configure-tests test-threads windows test-windows smoke-windows dist test-dist
.NOTPARALLEL:

all:
	@scripts/packages.sh build
	@test -f $(BUILD)/build.ninja || cmake --preset release -DNYBBLE_BUILD_TESTS=OFF >&2
	@cmake --build --preset release --target apps/cli/all >&2

run: all
	@$(BUILD)/bin/nybble run "$$MODEL" -p "$$PROMPT" --no-stdin

openvino:
	@scripts/openvino.sh

configure-tests:
	@scripts/packages.sh build test
	python=$$($(TEST_PYTHON) -c 'import sys; print(sys.executable)') && \
	  cmake --preset release -DNYBBLE_PYTHON="$$python"

python: configure-tests
	cmake --build --preset release --target python_package

wheel:
	@scripts/packages.sh build
	$(TEST_PYTHON) scripts/build_wheel.py

test: SELECTION = -m "not slow"
test-all: AFTERWARDS = scripts/transformers4.sh -m pytest tests/python/migrating && $(MAKE) test-threads test-windows
test test-all: configure-tests
	cmake --build --preset release
	$(TEST_OPENVINO) ctest --preset release
	$(TEST_PYTHON) -m pytest $(SELECTION) $(ARGS)
	$(AFTERWARDS)

test-sanitize:
	@scripts/packages.sh build test
	cmake --preset sanitize
	cmake --build --preset sanitize
	ctest --preset sanitize

# g++ 12's ThreadSanitizer cannot start where addresses are as random as new kernels make them.
test-threads:
	@scripts/packages.sh build test
	cmake --preset threads
	cmake --build --preset threads
	$$(setarch -R true && echo setarch -R) ctest --preset threads

windows:
	@scripts/packages.sh build test windows
	cmake --preset windows
	cmake --build build/windows --target nybble

test-windows: windows
	cmake --build build/windows
	NYBBLE_OPENVINO=$$(scripts/windows_libraries.sh openvino)/openvino ctest --preset windows
	NYBBLE_RELEASE=build/windows/bin/nybble.exe $(TEST_RELEASE)

smoke-windows:
	@scripts/packages.sh build windows
	cmake --preset windows-quick -DNYBBLE_BUILD_TESTS=OFF
	cmake --build build/windows-quick --target nybble
	NYBBLE_RELEASE=build/windows-quick/bin/nybble.exe $(TEST_RELEASE) -m "not slow"

dist: all windows
	cmake --build $(BUILD) --target nybble_shared
	cmake --build build/windows --target nybble_shared
	rm -f dist/nybble-*
	$(TEST_PYTHON) scripts/build_archive.py $(BUILD)
	$(TEST_PYTHON) scripts/build_archive.py build/windows
	$(TEST_PYTHON) scripts/build_wheel.py
	$(TEST_PYTHON) scripts/build_wheel.py --windows

test-dist:
	NYBBLE_RELEASE=$$(ls dist/nybble-*.tar.gz) $(TEST_RELEASE)
	NYBBLE_RELEASE=$$(ls dist/nybble-*.zip) $(TEST_RELEASE)
	$(TEST_PYTHON) -m pytest tests/release/test_windows_wheel.py

fuzz:
	@scripts/fuzz.sh $(ARGS)

# clang-tidy needs the header that is generated from the chat page.
lint: configure-tests
	cmake --build --preset release --target nybble_page
	@scripts/lint.sh

format:
	@scripts/lint.sh --format

bench: python
	cmake --build --preset release --target apps/cli/all
	scripts/python.sh bench -m bench.peers.compare $(ARGS)

install: all
	cmake --build --preset release --target nybble_shared
	cmake --install $(BUILD) --prefix "$(PREFIX)"

clean:
	rm -rf build
