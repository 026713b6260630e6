# Tests on real Linux, macOS and Windows machines, builds their wheels, and keeps each one's conformance report.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: 0
  CARGO_PROFILE_DEV_DEBUG: 0

jobs:
  platform:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 150
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Install a software Vulkan driver
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers libvulkan1
      - name: Run the conformance matrix on every device
        run: cargo run --locked -- conform --json ${{ matrix.os }}.json --html ${{ matrix.os }}.html
      - name: Run the other tests
        if: ${{ !cancelled() }}
        run: cargo test --locked --no-fail-fast -- --skip ::matrix::device
      - name: Build the wheel, and run its command
        if: ${{ !cancelled() }}
        run: |
          python -m pip wheel --no-deps --wheel-dir wheels .
          python -m pip install wheels/*.whl
          lockstride conform --quick --device cpu
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.os }}
          path: |
            ${{ matrix.os }}.json
            ${{ matrix.os }}.html
            lockstride-failures
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: wheel-${{ matrix.os }}
          path: wheels/*.whl

  merge:
    needs: platform
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
          merge-multiple: true
          path: runners
      - name: Compare the runners' digests
        run: cargo run --locked --no-default-features --features cli -- conform --merge runners/*.json --markdown "$GITHUB_STEP_SUMMARY"
