name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - if: runner.os == 'Linux'
        run: |
          sudo make system
          sudo apt-get install -y groovy
          make test
      - if: runner.os == 'Windows'
        uses: pyvista/setup-headless-display-action@v4 # software OpenGL
      - if: runner.os != 'Linux'
        run: |
          python -m pip install ".[all,hevc,dev]"
          python -m pytest
