PYTHON ?= python3
PEERS_PYTHON ?= python3.14
BIN := .venv/bin

.PHONY: demo test gpu peers

demo: .venv/installed
	$(BIN)/srn-torch

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

gpu: .venv/installed
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'PyTorch finds no GPU.')"
	$(BIN)/pytest -q -m cuda
	$(BIN)/python -m scripts.speed devices

peers: .venv-peers/installed

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 15) or sys.exit('srn_torch requires Python 3.15, and \
	$(PYTHON) is %d.%d. Run: make demo PYTHON=python3.15' % sys.version_info[:2])"
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg requirements.txt pyproject.toml
	$(BIN)/pip install --quiet --no-compile -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	touch $@

.venv-peers/installed: requirements.txt pyproject.toml
	$(PEERS_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --no-compile --ignore-requires-python -c requirements.txt -e ".[peers]"
	touch $@
