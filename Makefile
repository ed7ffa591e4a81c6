# Needs only Python and make: uv goes into .tools, the locked dependencies into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked

.PHONY: demo test lint

demo: $(UV)
	$(RUN) --no-dev worktop replay examples/conversations/flight-support.zh.json --window 4000
	$(RUN) --no-dev worktop replay examples/conversations/incident.en.json --window 4000

test: $(UV)
	$(RUN) pytest

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
