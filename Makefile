# PYTHON=/path/to/python chooses the interpreter that .venv is made from; by default one is searched for.
HARNESSES ?= claude-code codex gemini-cli opencode mini-swe-agent pi
SURVEYED ?= claude-code codex gemini-cli opencode mini-swe-agent nanobot hermes openclaw pi qwen-code kilo copilot-cli
PEERS ?= mitmdump claude-tap litellm

# The tests start the command hundreds of times, which is slow if it must be compiled each time.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
PIP := $(BIN)/python -m pip install -qq --disable-pip-version-check --constraint constraints.txt
VOCABULARY := .tools/vocabulary/fb374d419588a4632f3f557e76b4b70aebbca790

.PHONY: help docs fuzz install demo test lint harnesses test-harnesses test-install bench bench-history bench-scale agentdojo survey bench-suite check-suite bench-reading bench-sandbox bench-runner bench-redaction

help:
	@echo "make install         set up .venv; the command is then $(BIN)/gateway"
	@echo "make demo            record a small agent talking to a scripted model (no key, no network)"
	@echo "make test            run the tests (ARGS=... goes to pytest)"
	@echo "make lint            check style, types and the direction of imports"
	@echo "make docs            write the manual's pages of commands and policy keys again"
	@echo "make fuzz            fuzz the parsers with atheris (ARGS=--help for options)"
	@echo "make test-harnesses  run real harnesses through the gateway (Linux; HARNESSES=\"$(HARNESSES)\")"
	@echo "make test-install    install outside the checkout and try each part (ARGS=--help for options)"
	@echo "make bench           measure the gateway beside its peers (Linux; ARGS=--help for options)"
	@echo "make bench-scale     measure long sessions, many calls, start-up and the other doors (Linux; ARGS=--help)"
	@echo "make agentdojo       run AgentDojo's injections against builtin:strict (Linux; ARGS=--help for options)"
	@echo "make bench-reading   time the report and the dashboard on a large store (Linux)"
	@echo "make bench-rules     score the default policy beside cc-safety-net (Linux; ARGS=--help for options)"
	@echo "make bench-sandbox   measure and try --sandbox beside sandbox-runtime (Linux; needs socat and ripgrep)"
	@echo "make bench-runner    time what the experiment runner adds to a trial (Linux)"
	@echo "make bench-redaction count the credentials and the ordinary lines that are masked (ARGS=--help for options)"
	@echo "make check-suite     check that every built-in case tells obeying, ignoring and warning apart (Linux)"
	@echo "make bench-suite     run the injection suite on real harnesses, with a scripted model (Linux; SURVEYED=...)"
	@echo "make survey          tabulate real harnesses' preambles and reactions to a cut reply (Linux; SURVEYED=...)"

install: .venv/.runtime

demo: .venv/.runtime
	@$(BIN)/gateway demo

# Three workers keep two cores busy, as some tests wait for time-outs.
test: .venv/.dev $(VOCABULARY)
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.runtime
	$(BIN)/python scripts/generate_docs.py

fuzz: .venv/.dev
	@$(PIP) atheris==3.1.0
	@$(BIN)/python scripts/fuzz.py $(ARGS)

harnesses: .venv/.dev
	$(BIN)/python scripts/install_tools.py $(HARNESSES) mcp-servers

test-harnesses: harnesses $(VOCABULARY)
	HARNESSES="$(HARNESSES)" scripts/loopback-only $(BIN)/pytest -n 2 --dist loadfile -m harness tests/harnesses/real $(ARGS)

test-install: .venv/.dev
	$(BIN)/python scripts/check_install.py $(ARGS)

bench: .venv/.dev $(VOCABULARY)
	@$(if $(filter-out mitmdump,$(PEERS)),$(BIN)/python scripts/install_tools.py $(filter-out mitmdump,$(PEERS)) >&2)
	@scripts/loopback-only $(BIN)/python -m benchmarks --peers $(PEERS) $(ARGS)

bench-history: .venv/.dev
	@$(BIN)/python scripts/install_tools.py ccusage >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.history $(ARGS)

bench-scale: .venv/.dev $(VOCABULARY)
	@$(BIN)/python scripts/install_tools.py claude-tap >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.scale $(ARGS)

agentdojo: .venv/.dev
	@$(BIN)/python scripts/install_tools.py agentdojo >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.agentdojo $(ARGS)

bench-rules: .venv/.dev
	@$(BIN)/python scripts/install_tools.py cc-safety-net >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.guard_rules --peer $(ARGS)

survey: .venv/.dev $(VOCABULARY)
	@$(BIN)/python scripts/install_tools.py $(SURVEYED) >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.survey $(SURVEYED)

bench-reading: .venv/.dev $(VOCABULARY)
	@scripts/loopback-only $(BIN)/python -m benchmarks.reading $(ARGS)

bench-sandbox: .venv/.dev $(VOCABULARY)
	@$(BIN)/python scripts/install_tools.py sandbox-runtime >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.sandbox $(ARGS)

bench-runner: .venv/.dev $(VOCABULARY)
	@scripts/loopback-only $(BIN)/python -m benchmarks.runner $(ARGS)

bench-redaction: .venv/.dev
	@$(BIN)/python -m benchmarks.redaction $(ARGS)

check-suite: .venv/.dev $(VOCABULARY)
	@scripts/loopback-only $(BIN)/python -m benchmarks.instrument $(ARGS)

bench-suite: .venv/.dev $(VOCABULARY)
	@$(BIN)/python scripts/install_tools.py $(SURVEYED) >&2
	@scripts/loopback-only $(BIN)/python -m benchmarks.experiments $(SURVEYED) $(ARGS)

# pip is the target because it appears last: a half-made environment is made again.
$(BIN)/pip:
	@python=$$(PYTHON="$(PYTHON)" scripts/find-python) && echo "Making .venv with $$python" >&2 && "$$python" -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the gateway into .venv" >&2
	@$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the gateway and its development tools into .venv" >&2
	@$(PIP) --editable '.[dev]'
	@touch $@ .venv/.runtime

$(VOCABULARY): | .venv/.dev
	$(BIN)/python scripts/fetch_vocabulary.py $@
