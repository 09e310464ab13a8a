name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The public recordings are not in the repository, so the tests that need them skip here.
  test:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/install-tools
      - run: make test

  lowest:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: make lowest

  # As a user has it: a wheel, an image with no C compiler, and packages that they cannot write.
  installed:
    runs-on: ubuntu-latest
    container: python:3.11-slim-bookworm
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: pip wheel --no-deps --wheel-dir dist .
      - run: pip install --no-cache-dir dist/*.whl
      - run: useradd --create-home engineer
      - run: su --login engineer --command "implantc demo"
