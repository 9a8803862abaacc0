# Builds the wheels, tests those files beside five builds of torch, and publishes them for a tag such as v0.4.0.
# Started by hand, it does all but the last step.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" python/foveal/__init__.py
      - uses: ./.github/prepare
      - run: make wheel
      - run: .venv/bin/uv build --sdist --out-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/*
          if-no-files-found: error

  test:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        torch: [oldest, middle, newest, cpu-only, plain]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/prepare
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: make compatibility WHEEL="$(ls dist/*manylinux*.whl)" OPTIONS="--only ${{ matrix.torch }}"

  publish:
    needs: test
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write # for PyPI's trusted publishing
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
