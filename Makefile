# `make demo` and `make test` each install all that they need.
PYTHON ?= python3
BIN := .venv/bin
DEBIAN := xvfb xauth xdotool libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libxkbcommon-x11-0 libxcb-cursor0 \
	libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-image0 libxcb-render-util0 libxcb-xinerama0 libdbus-1-3 \
	libfontconfig1 fonts-dejavu-core

.PHONY: demo test lint docs benchmark system

# The slide's path reaches the shell as a variable, so no file name is taken for a command.
demo: export SOFTMOE_SLIDE := $(value SLIDE)
demo: system .venv/.installed
	$(BIN)/napari-softmoe demo demo/practice $${SOFTMOE_SLIDE:+"--slide=$$SOFTMOE_SLIDE"} $(if $(MPP),--mpp=$(MPP))
unexport SLIDE

test: DEBIAN += groovy chromium $(if $(shell command -v npm),,npm)
test: system lint docs
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/.installed node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/npe2 validate --imports src/napari_softmoe/napari.yaml | tee /dev/stderr | grep -q ' valid!'
	npm run --silent lint

# With --quiet, mkdocs would count no warning, and a broken link would pass.
docs: .venv/.installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

benchmark: system .venv/.installed
	$(BIN)/python benchmarks/speed.py demo/benchmark

.venv/.installed: pyproject.toml constraints.txt package-lock.json
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[all,czi,hevc,dev]'
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --ignore-scripts --no-audit --no-fund

system:
	@command -v dpkg-query >/dev/null || exit 0; \
	missing=$$(for name in $(DEBIAN); do \
		dpkg-query -W -f='$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || printf '%s ' $$name; done); \
	if [ -z "$$missing" ]; then :; \
	elif [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $$missing >/dev/null; \
	else echo "Some system packages are missing. Install them with: sudo apt-get install $$missing"; fi
