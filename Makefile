# Needs only Python and make: uv goes into .tools, the locked dependencies into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --locked
BENCHMARKS := engine search agent frameworks gateway stores inspector growth

.PHONY: demo test lint bench bench-quick faults

demo: $(UV)
	$(RUN) --no-dev worktop replay examples/conversations/flight-support.zh.json --window 4000 --find YS20270109-58316 --html demo.zh.html
	$(RUN) --no-dev worktop replay examples/conversations/incident.en.json --window 6000 --find INC-48213 --html demo.en.html

test: $(UV)
	$(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# The peers are laid over .venv for this run only, so they stay out of the lock file and the tests.
bench: $(UV)
	@for name in $(BENCHMARKS); do \
	    printf '\n## %s\n\n' $$name; \
	    $(RUN) --with-requirements benchmarks/requirements.txt python benchmarks/$$name.py $(QUICK) || exit; \
	done

bench-quick:
	$(MAKE) bench QUICK=--quick

# Needs redis-server and postgres on the PATH.
faults: $(UV)
	$(RUN) python benchmarks/faults.py

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
