# Runs dlmatrix cells on EC2, one job each, and merges their results into one report.
# Save this as .github/workflows/dlmatrix.yml, fill in `env`, and set the repository variable AWS_ROLE_ARN
# to a role that trusts GitHub's OIDC provider and allows sessions of six hours.
# In the repository's settings, set the source of Pages to GitHub Actions. The page holds the ends of logs.
name: dlmatrix

on:
  schedule:
    - cron: "17 3 * * *" # every night, and each run can cost up to DLMATRIX_MAX_COST
  workflow_dispatch:
    inputs:
      cells:
        description: Cell names or globs, separated by spaces. Empty means those in the workflow.
        type: string

env:
  MATRIX_REQUIREMENT: dlmatrix @ git+https://github.com/OWNER/dlmatrix@COMMIT
  CELLS: ${{ inputs.cells || '*' }}
  AWS_REGION: us-west-2
  # Any option can be set here, such as DLMATRIX_SPOT or DLMATRIX_IMAGE, and then reaches every job.
  DLMATRIX_MAX_COST: "50" # US dollars at worst, for all jobs together
  DLMATRIX_RESULTS: results

permissions:
  contents: read

concurrency: dlmatrix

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
          matrix=$(nox -s ci -- "${cells[@]}" --on ec2 --format github)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  cells:
    name: ${{ matrix.name }}
    needs: plan
    # To GitHub, an empty matrix is an error.
    if: fromJSON(needs.plan.outputs.matrix).include[0] != null
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      id-token: write
    strategy:
      fail-fast: false
      max-parallel: 8
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      # Its own for each job and attempt, so that no cleanup ends another job's hosts.
      DLMATRIX_RUN_ID: github-${{ github.run_id }}-${{ github.run_attempt }}-${{ matrix.id }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --quiet "$MATRIX_REQUIREMENT"
      - name: Sign in to AWS
        id: aws
        uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ env.AWS_REGION }}
          role-duration-seconds: 21600 # the default hour could run out before the teardown
      - name: Run
        timeout-minutes: 340 # leaves the job time to clean up
        # Without exec, the shell would take the signal that cancels a job, and nox would never see it.
        run: exec nox -s run -- ${{ join(matrix.cells, ' ') }} ${{ matrix.options }} --on ec2
      - name: Clean up
        if: always() && steps.aws.outcome == 'success'
        run: exec nox -s cleanup -- ${{ matrix.options }} --on ec2
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: results-${{ env.DLMATRIX_RUN_ID }}
          path: results/

  report:
    needs: [plan, cells]
    if: always() && needs.plan.result == 'success' && needs.cells.result != 'skipped'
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
          nox -s report -- "${cells[@]}" --format html --output report.html
          nox -s report -- "${cells[@]}" --format markdown --output "$GITHUB_STEP_SUMMARY" --strict
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report-${{ github.run_attempt }}
          path: report.html

  # Apart from the gate, so that last night's pass never stands in for a job that was lost tonight.
  history:
    needs: [plan, cells]
    if: always() && needs.plan.result == 'success' && needs.cells.result != 'skipped'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install
        run: pip install --quiet "$MATRIX_REQUIREMENT"
      # A cache cannot be changed, so each run restores the newest and saves its own.
      - uses: actions/cache@v5
        with:
          path: history
          key: dlmatrix-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: dlmatrix-history-
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: results
      - name: Add to the history
        # Results are kept for a year. Logs and output files are kept for two weeks.
        run: |
          mkdir -p history results
          cp -R results/. history
          find history -type f \( -mtime +366 -o -mtime +14 ! -name result.json \) -delete
          find history -mindepth 1 -type d -empty -delete
          read -ra cells <<< "$CELLS"
          report() { nox -s report -- "${cells[@]}" --results history --latest "$@"; }
          report --format html --output site/index.html
          report --format grid --output site/grid.md
          report --format badge --output site/badge.svg
      - uses: actions/upload-pages-artifact@v5
        with:
          name: pages-${{ github.run_attempt }}
          path: site

  publish:
    needs: history
    if: always() && needs.history.result == 'success'
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
        with:
          artifact_name: pages-${{ github.run_attempt }}
