name: Specs

on: [push, pull_request]

permissions:
  contents: read

jobs:
  specs:
    runs-on: ubuntu-latest
    env:
      # specrunner is not on PyPI. This is a git+https URL, or the path of a wheel or a clone in this repository.
      SPECRUNNER_SOURCE: '@SOURCE@'
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: '3.12'
      - name: Install
        run: |
          python -m pip install "${SPECRUNNER_SOURCE:?Set SPECRUNNER_SOURCE in this workflow}"
          if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi
      - name: Run the specs
        run: specrunner run --junit reports/junit.xml --html reports/report.html
      - name: Publish the JUnit file and the report
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: spec-reports
          path: reports/
