import io
import re
from dataclasses import replace

from specrunner.report.github import GitHubAnnotations
from tests.report.samples import FAIL, INVALID, for_any_text, matrix, publish, result, run_of, run_saying


def annotations(run):
    stream = io.StringIO()
    publish(run, GitHubAnnotations(stream))
    return stream.getvalue().splitlines()


def test_a_failure_is_put_on_its_lines_with_everything_escaped():
    assert annotations(run_of(result(), result(replace(FAIL, headline="5% off", details=())))) == [
        "::error file=specs/ops.yaml,line=2,endLine=5,title=swish[cpu%2Cfloat64]%3A%3Agradcheck"
        "::5%25 off%0Aspecs/ops.yaml:2%0A"
        "Rerun: specrunner run 'specs/ops.yaml::swish[cpu,float64]::gradcheck'"
    ]


def test_diagnostics_troubles_and_flaky_cases_are_annotated():
    run = run_of(result(earlier_attempts=(FAIL,)), invalid=(INVALID,), fatal="Stopped.", warnings=("Mind.",))
    fatal, invalid, flaky, warning = annotations(run)
    assert fatal == "::error title=specrunner::Stopped."
    assert invalid.startswith(
        "::error file=specs/bad.yaml,line=9,col=5,endColumn=9,title=Invalid spec::`inpts`"
    )
    assert flaky.startswith("::warning file=specs/ops.yaml,line=2,")
    assert warning == "::warning title=specrunner::Mind."


def test_one_cause_is_one_annotation():
    [only] = annotations(run_of(*matrix(lambda n: True, n=range(200))))
    assert only.endswith("The same in 199 more cases.")


def test_a_long_message_keeps_its_rerun_command():
    [only] = annotations(run_of(result(replace(FAIL, details=("x" * 9000,)))))
    assert len(only) < 4200
    assert only.endswith("::gradcheck'")


def test_paths_start_at_the_repository(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    monkeypatch.chdir(tmp_path / "package")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert annotations(run_of(result(FAIL)))[0].startswith("::error file=package/specs/ops.yaml,")


@for_any_text
def test_no_text_adds_a_command_or_a_property(text):
    lines = annotations(run_saying(text))
    assert len(lines) == 5
    for line in lines:
        properties = re.fullmatch(r"::(?:error|warning) ([^:]*)::.*", line)[1]
        names = [each.partition("=")[0] for each in properties.split(",")]
        assert len(set(names)) == len(names)
        assert set(names) <= {"file", "line", "endLine", "col", "endColumn", "title"}
