name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install PyTorch without CUDA
        if: runner.os == 'Linux'
        run: python -m pip install --constraint constraints.txt --no-deps torch --index-url https://download.pytorch.org/whl/cpu
      - name: Install
        run: python -m pip install --constraint constraints.txt --editable ".[all,dev]"
      - name: Demo
        run: python examples/digits.py
      - name: Tests
        run: python -m pytest -q -rs --numprocesses auto --maxprocesses 4
      - name: Linters
        if: matrix.os == 'ubuntu-latest'
        run: |
          ruff check
          ruff format --check
          mypy
          lint-imports
