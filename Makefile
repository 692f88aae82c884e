VENV ?= .venv
BIN := $(VENV)/bin

# mypy cannot follow the package names that pyproject.toml gives to these folders.
lint:
	mkdir -p build/packages
	for name in controllers hardware sim; do ln -sfn ../../$$name build/packages/robotrl_$$name; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
