# Copy this to .github/workflows/fuzz.yml, and set PLUGIN to where your copy of pytest-aifuzz is.
# The pull request's job is for a compiler's own repository: installing a checkout with pip stands for its build.
# The nightly job fuzzes the releases in COMPILERS. Commit an aifuzz-known.toml (`aifuzz known add --all`), so that
# only new findings fail it.
name: fuzz

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # Name a tag or a commit after the last @.
  PLUGIN: pytest-aifuzz @ git+https://example.com/pytest-aifuzz.git@COMMIT
  # Exact releases, so that a night turns red for a new bug and not for a new release. onnx is the reference.
  COMPILERS: onnx==1.24.0 onnxruntime==1.32.0 openvino==2026.5.1 apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1
  # The built-in instances and seeds, which take minutes to make.
  AIFUZZ_CACHE: ${{ github.workspace }}/.aifuzz-cache

jobs:
  # It fails only for what the pull request breaks. What fails on the target branch too is counted as old.
  pull-request:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          path: change
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/cache/restore@v6
        with:
          path: .aifuzz-cache
          key: aifuzz-cache-pull-request-${{ hashFiles('change/.github/workflows/fuzz.yml') }}
        id: cache
      - run: python -m venv old-venv && old-venv/bin/pip install ./base
      - run: pip install "$PLUGIN" onnx==1.24.0 ./change
      - run: >-
          exec pytest -n auto --pyargs aifuzz.suite --aifuzz-compiler=onnxruntime --aifuzz-base=onnxruntime=old-venv
          --aifuzz-budget=10m --aifuzz-markdown="$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' }}
        with:
          path: .aifuzz-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # Restoring and saving are separate steps, because actions/cache saves nothing after a job with a finding.
      - uses: actions/cache/restore@v6
        with:
          path: .aifuzz-cache
          key: aifuzz-cache-nightly-${{ hashFiles('.github/workflows/fuzz.yml') }}
        id: cache
      # The last night's findings are replayed, and its search goes on.
      - uses: actions/cache/restore@v6
        with:
          path: results
          key: aifuzz-results-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: aifuzz-results-
      - run: xargs pip install "$PLUGIN" <<< "$COMPILERS"
      # With exec, the signal that cancels the job reaches pytest, which then writes its report.
      - run: >-
          exec pytest -n auto --pyargs aifuzz.suite --aifuzz-budget=30m --aifuzz-seed="$GITHUB_RUN_ID"
          --aifuzz-shard="$SHARD/4" --aifuzz-dir=results --aifuzz-report=results/report.json
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() && steps.cache.outputs.cache-hit != 'true' && matrix.shard == 1 }}
        with:
          path: .aifuzz-cache
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: results
          overwrite: true

  report:
    needs: nightly
    if: ${{ always() && github.event_name != 'pull_request' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install "$PLUGIN"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      # It fails if there is a new finding, or a shard was cut short. The report stays out of what the next night gets.
      - run: aifuzz merge shards --out results --report report.json
      - run: aifuzz report results report.json --html report.html --markdown "$GITHUB_STEP_SUMMARY"
        if: always()
      - uses: actions/cache/save@v6
        if: always()
        with:
          path: results
          key: aifuzz-results-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: merged
          path: |
            results/findings
            report.json
            report.html
          overwrite: true
