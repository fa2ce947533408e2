# Each target sets up all that it needs. The machine needs Python 3 and make.
BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/.tools/bin
# Otherwise every command that a test or benchmark starts compiles each edited module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test conformance alpha33 bench faults verdicts luck lint constraints sandbox

demo: sandbox
	$(BIN)/benchgate demo

test: sandbox
	$(BIN)/pytest -n 3 --dist loadgroup --ignore tests/conformance $(ARGS)

conformance: .venv/ready
	$(BIN)/python scripts/conformance_setup.py
	$(BIN)/pytest -n 2 --dist loadgroup -m "not alpha33" tests/conformance $(ARGS)

alpha33: .venv/ready
	$(BIN)/python scripts/conformance_setup.py 1.0.0-alpha.33
	$(BIN)/pytest -n 2 --dist loadgroup -m alpha33 tests/conformance $(ARGS)

bench: sandbox
	@$(BIN)/python benchmarks/speed.py $(ARGS)

faults: sandbox
	$(BIN)/python scripts/conformance_setup.py
	$(BIN)/python benchmarks/faults.py $(ARGS)
	$(BIN)/python benchmarks/lost_workers.py
	$(BIN)/python benchmarks/team_nights.py
	EVERY_STEP=1 $(BIN)/pytest -n 2 --dist loadgroup tests/conformance \
		-k "any_mutating_call or loss_of_the_machine or two_workers or reachable_set or demos_spec or tutorial"

verdicts: .venv/ready
	for study in verdicts decisions settle alarms; do $(BIN)/python benchmarks/$$study.py ../shared/data/rewards || exit; done
	$(BIN)/python scripts/conformance_setup.py
	EVERY_MISHAP=1 RACE_SEEDS=10 $(BIN)/pytest tests/conformance/test_equal_routes.py tests/conformance/test_candidates.py $(ARGS)

luck: .venv/ready
	$(BIN)/python benchmarks/luck.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: .venv/ready
	uv pip compile --quiet --universal --python $(BIN)/python --python-version 3.12 --extra dev \
		--no-header --no-annotate pyproject.toml -o constraints.txt

sandbox: .venv/ready
	@$(BIN)/python scripts/sandbox_setup.py

.venv/ready: pyproject.toml constraints.txt
	python3 scripts/bootstrap.py
	@touch $@
