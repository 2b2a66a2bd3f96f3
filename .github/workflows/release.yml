# Builds the wheels, tests each on its own system, and attaches them to the release of a tag.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build-linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The wheel links Debian 12's LLVM.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: cargo xtask wheel --architecture "$(uname -m)"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  test-linux:
    needs: build-linux
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: x86_64 }
          - { runner: ubuntu-24.04-arm, architecture: aarch64 }
    runs-on: ${{ matrix.runner }}
    # The oldest glibc that the wheel's tag allows.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist
      - run: python3.12 -m venv .venv && .venv/bin/pip install dist/*.whl
      - run: .github/test_wheel.sh

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - run: cargo xtask wheel
      - run: .venv/bin/pip install dist/*.whl
      - run: .github/test_wheel.sh
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-macos
          path: dist/*.whl

  attach:
    if: github.ref_type == 'tag'
    needs: [test-linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: wheel-*
          path: dist
          merge-multiple: true
      - run: gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --draft --verify-tag
      - run: gh release upload "$GITHUB_REF_NAME" dist/*.whl --clobber
