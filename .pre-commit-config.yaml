# The hooks run the tools in .venv, at the versions in requirements-dev.txt.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types: [python], stages: [pre-commit]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types: [python], stages: [pre-commit]}
      - {id: unit-tests, name: unit tests, entry: make test-unit, language: system, types: [python], pass_filenames: false, stages: [pre-commit]}
      - {id: lint, name: types and import layers, entry: make lint, language: system, pass_filenames: false, always_run: true, stages: [pre-push]}
