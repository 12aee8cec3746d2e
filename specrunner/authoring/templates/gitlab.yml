specs:
  image: python:3.12
  variables:
    # specrunner is not on PyPI. This is a git+https URL, or the path of a wheel or a clone in this repository.
    SPECRUNNER_SOURCE: '@SOURCE@'
  script:
    - python -m pip install "${SPECRUNNER_SOURCE:?Set SPECRUNNER_SOURCE in this job}"
    - if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi
    - specrunner run --junit reports/junit.xml --html reports/report.html
  artifacts:
    when: always
    paths: [reports/]
    reports:
      junit: reports/junit.xml
