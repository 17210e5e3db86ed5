# Copy this to .github/workflows/fuzz.yml, and set PLUGIN to where your copy of pytest-aifuzz is.
# Installing a checkout with pip stands for however your compiler is built.
# For the nightly job, commit an aifuzz-known.toml (`aifuzz known add --all`), so that only new findings fail it.
name: fuzz

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  PLUGIN: pytest-aifuzz @ git+https://example.com/pytest-aifuzz.git

jobs:
  # It fails only for what the pull request breaks. What fails on the target branch too is counted as old.
  pull-request:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          path: change
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m venv old-venv && old-venv/bin/pip install ./base
      - run: pip install "$PLUGIN" ./change
      - run: >-
          pytest -n auto --pyargs aifuzz.suite --aifuzz-compiler=onnxruntime --aifuzz-base=onnxruntime=old-venv
          --aifuzz-budget=10m --aifuzz-markdown="$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: findings
          path: .aifuzz/findings
          include-hidden-files: true

  # New cases every night. The shards share a seed, so that none repeats another's.
  nightly:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "$PLUGIN" ./
      - run: >-
          pytest -n auto --pyargs aifuzz.suite --aifuzz-budget=30m --aifuzz-seed="$GITHUB_RUN_ID"
          --aifuzz-shard="$SHARD/4" --aifuzz-dir=results --aifuzz-report=results/report.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: results

  report:
    needs: nightly
    if: ${{ !cancelled() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "$PLUGIN"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      # It fails if there is a new finding.
      - run: aifuzz merge shards --out merged
      - run: aifuzz report merged --html merged/report.html --markdown "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: merged
          path: merged
