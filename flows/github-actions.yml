# A nightly report with a gate. Copy it to .github/workflows/; docs/scheduling.md explains it.
name: Context rot
on:
  schedule:
    - cron: "0 6 * * *"
  workflow_dispatch:
permissions:
  contents: read
  id-token: write
concurrency: ctxrot
jobs:
  report:
    runs-on: ubuntu-latest
    env:
      BUCKET: s3://my-team
    steps:
      - uses: actions/checkout@v4
        with:
          # Your copy of ctxrot-pipeline.
          repository: ${{ vars.CTXROT_REPOSITORY }}
          path: tool
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint tool/constraints.txt './tool[s3]'
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.CTXROT_ROLE }}
          aws-region: us-east-1
      # What the digest compares with. Pull requests can read a cache, so it gets only
      # figures.
      - uses: actions/cache/restore@v4
        with:
          path: last-run
          key: ctxrot-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ctxrot-
      - name: Bring back the last run
        run: if [ -d last-run ]; then mv last-run ctxrot-report; fi
      - name: Report
        env:
          CTXROT_NOTIFY: ${{ secrets.CTXROT_NOTIFY }}
        run: >
          ctxrot-pipeline run --input "$BUCKET/traces" --since 7d --no-content
          --publish "$BUCKET/report" --fail-if 'flagged_share>0.2' --allow-little-data
      - name: Job summary
        id: summary
        if: ${{ !cancelled() }}
        # A job summary can't show the charts' files.
        run: grep -v '^!\[' ctxrot-report/report.md >> "$GITHUB_STEP_SUMMARY"
      - name: Set this run aside
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        run: >
          mkdir -p last-run/tables &&
          cp -rL ctxrot-report/summary.json ctxrot-report/history last-run &&
          cp -L ctxrot-report/tables/sessions.parquet last-run/tables
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.summary.outcome == 'success' }}
        with:
          path: last-run
          key: ctxrot-${{ github.run_id }}-${{ github.run_attempt }}
