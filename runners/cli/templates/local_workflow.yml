# Runs dlmatrix cells on GitHub's own machines, one job each, and merges their results into one report.
# It needs no AWS. Save it as .github/workflows/dlmatrix.yml, and see that MATRIX_REQUIREMENT installs dlmatrix.
name: dlmatrix

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *" # every night, as dependencies change when the project does not
  workflow_dispatch:

env:
  MATRIX_REQUIREMENT: <requirement>
  CELLS: <cells>
  OPTIONS: <options>
  DLMATRIX_ON: local
  DLMATRIX_RESULTS: results

permissions:
  contents: read

concurrency:
  group: dlmatrix-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.fan-out.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --quiet "$MATRIX_REQUIREMENT"
      - name: Fan out
        id: fan-out
        run: |
          read -ra cells <<< "$CELLS"
          eval "options=($OPTIONS)"
          matrix=$(dlmatrix ci "${cells[@]}" "${options[@]}" --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  cells:
    name: ${{ matrix.name }}
    needs: plan
    # To GitHub, an empty matrix is an error.
    if: fromJSON(needs.plan.outputs.matrix).include[0] != null
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      DLMATRIX_RUN_ID: github-${{ github.run_id }}-${{ github.run_attempt }}-${{ matrix.id }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # for a version that comes from git's tags
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --quiet "$MATRIX_REQUIREMENT"
      - id: week
        run: echo "number=$(date +%G-%V)" >> "$GITHUB_OUTPUT"
      # What uv has downloaded and built, and the Python that it fetched. Each week starts afresh.
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/dlmatrix/downloads
            ~/.cache/uv
            ~/.local/share/uv/python
          key: dlmatrix-${{ matrix.name }}-${{ steps.week.outputs.number }}
      - name: Run
        run: exec dlmatrix run ${{ join(matrix.cells, ' ') }} ${{ matrix.options }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: results-${{ env.DLMATRIX_RUN_ID }}
          path: results/

  report:
    needs: [plan, cells]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --quiet "$MATRIX_REQUIREMENT"
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: results
      - name: Merge
        # Naming the cells shows a lost job as not run. --strict is the gate.
        run: |
          read -ra cells <<< "$CELLS"
          eval "options=($OPTIONS)"
          report() { dlmatrix report "${cells[@]}" "${options[@]}" "$@"; }
          report --format html --output report.html
          report --format markdown --output "$GITHUB_STEP_SUMMARY" --strict
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report-${{ github.run_attempt }}
          path: report.html
