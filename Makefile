VENV := .venv
BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

# A C++ compiler for the update and the export, Python's headers for a GPU's kernels, and software OpenGL for video.
RUN_PACKAGES := g++ python3-dev libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
TEST_PACKAGES := git iproute2 mount libhidapi-hidraw0 libosmesa6 libusb-1.0-0 util-linux xvfb
# For `export --target`. What they recommend, a C++ library for every Arm core among it, takes 2 GB.
CHIP_PACKAGES := --no-install-recommends gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm \
	gcc-riscv64-unknown-elf qemu-system-misc

.PHONY: demo install test test-quick test-lowest test-setup test-learning test-hardware test-rest quick-learning quick-rest lint faults benchmark

demo: install
	$(BIN)/robotrl demo

install: $(VENV)/.installed
	@scripts/system-packages $(RUN_PACKAGES)

test: test-setup
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	@$(MAKE) --no-print-directory --jobs=3 --keep-going --output-sync test-learning test-hardware test-rest
	@$(MAKE) --no-print-directory test-lowest
endif

# Three jobs share two cores, since the hardware tests mostly wait for a robot in real time.
LEARNING_TESTS := $(addprefix tests/,agents cli learning worldmodels)
HARDWARE_TESTS := $(addprefix tests/,boards hardware export/test_cameras.py)

test-learning:
	$(BIN)/python -m pytest $(LEARNING_TESTS)

test-hardware:
	$(BIN)/python -m pytest $(HARDWARE_TESTS)

test-rest:
	$(BIN)/python -m pytest $(addprefix --ignore=,$(LEARNING_TESTS) $(HARDWARE_TESTS))

# The tests that compile no update, and start no browser, robot or cluster.
test-quick: install $(VENV)/.dev-installed
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync quick-learning quick-rest

# The same, with the lowest torch and MuJoCo that pyproject.toml allows.
test-lowest:
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync BIN=.venv-lowest/bin quick-learning quick-rest

quick-learning:
	$(BIN)/python -m pytest --quiet -k "not traced and not camera" \
		$(patsubst %,tests/agents/test_%.py,contract gentle losses normaliser parts td3) \
		$(patsubst %,tests/worldmodels/test_%.py,dreamer losses mppi recorded_losses tdmpc2 windows) \
		$(patsubst %,tests/learning/test_%.py,finetuning recipes replay_loader) \
		$(patsubst %,tests/rewards/test_%.py,classifier labelling)

quick-rest:
	$(BIN)/python -m pytest --quiet $(addprefix tests/,config controllers datasets envs storage) \
		-k "not lerobots_own_reader" \
		$(patsubst %,tests/acting/test_%.py,actor executed signals) tests/cli/test_bad_input.py \
		$(patsubst %,tests/hardware/safety/test_%.py,hostile limits readings watchdog) \
		$(patsubst %,tests/project/test_%.py,public_surface stored_formats)

test-setup: install $(VENV)/.dev-installed
	@$(BIN)/python -m compileall -q robotrl controllers hardware sim worldmodels tests/support
	@scripts/system-packages $(TEST_PACKAGES)
	@scripts/system-packages $(CHIP_PACKAGES)
	@scripts/setup-chromium
	@scripts/setup-franka-standin
	@scripts/setup-ros2-venv $(VENV)
	@scripts/setup-lerobot-venv $(VENV)
	@scripts/setup-lowest-venv $(VENV)

# mypy cannot follow the package names that pyproject.toml gives to these folders, so it gets links.
lint: $(VENV)/.dev-installed
	@mkdir -p build/packages
	@for name in controllers hardware sim worldmodels; do ln -sfn ../../$$name build/packages/robotrl_$$name; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: test-setup
	PYTHONPATH=tests $(BIN)/python -m support.faults --faults 500 $(ARGS)

benchmark: install $(VENV)/.dev-installed .venv-peers/.installed
	@scripts/system-packages $(CHIP_PACKAGES)
	$(BIN)/python benchmarks/export_kernels.py
	$(BIN)/python benchmarks/sac_step.py
	$(BIN)/python benchmarks/camera_step.py
	$(BIN)/python benchmarks/floors.py tdmpc2 dreamer
	$(BIN)/python benchmarks/first_minute.py
	$(BIN)/python benchmarks/planner.py
	$(BIN)/python benchmarks/frames.py
	$(BIN)/python benchmarks/sim_speed.py
	$(BIN)/python benchmarks/control_loop.py

# An egg-info that a build leaves here would go stale, and hide newer entry points from the tests.
$(VENV)/.installed: pyproject.toml constraints.txt
	@scripts/make-venv $(VENV)
	@echo "installing robotrl into $(VENV), which takes a few minutes the first time"
	$(BIN)/python $(PIP) --editable .
	$(BIN)/python $(PIP) --no-deps dm-control
	@rm -rf robotrl.egg-info
	@touch $@

# franky-sim only lends its FR3 model to a test, so it stays off the import path. Meta-World and openpi's client
# would downgrade MuJoCo and NumPy, and work with ours.
$(VENV)/.dev-installed: $(VENV)/.installed
	$(BIN)/python $(PIP) --editable ".[dev,franka,gamepad,metaworld,ray,realsense,slurm,spacemouse]"
	$(BIN)/python $(PIP) --no-deps --upgrade --target $(VENV)/peers franky-sim==1.0.4
	$(BIN)/python $(PIP) --no-deps --no-compile metaworld==3.1.2 openpi-client==0.1.2
	@rm -rf robotrl.egg-info
	@touch $@

.venv-peers/.installed: benchmarks/peers.txt
	@scripts/make-venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	@touch $@
