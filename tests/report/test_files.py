import os
import resource
import stat
from contextlib import contextmanager

import pytest

from specrunner.api import file_reports
from specrunner.core.diagnostics import UsageError
from specrunner.report.files import JUNIT, ensure_writable, replacing
from specrunner.report.html import HtmlReport
from specrunner.report.json_results import JsonReport
from specrunner.report.junit import JUnitReport
from tests.report.samples import publish, varied_run

each_report = pytest.mark.parametrize("report", [JUnitReport, JsonReport, HtmlReport])


@contextmanager
def room_for(size):
    """The kernel refuses to let a file grow past `size`, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@each_report
def test_a_report_gets_its_folders_and_the_usual_permissions(tmp_path, report):
    path = tmp_path / "new földer" / "deeper" / "report"
    publish(varied_run(), report(path))
    (tmp_path / "usual").touch()
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode


@each_report
def test_a_full_disk_leaves_the_old_report_and_nothing_else(tmp_path, report):
    path = tmp_path / "report"
    path.write_text("old")
    with pytest.raises(UsageError, match=f"{path}: File too large"), room_for(100):
        publish(varied_run(), report(path))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_the_early_check_leaves_no_file_and_changes_none(tmp_path):
    (tmp_path / "old.xml").write_text("<testsuite/>")
    ensure_writable(tmp_path / "old.xml", JUNIT)
    ensure_writable(tmp_path / "new.xml", JUNIT)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.xml", "<testsuite/>")]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        (".", "that is a folder"),
        ("a.yaml", "looks like a spec"),
        ("a.yaml/junit.xml", "Not a directory"),
        ("x" * 300, "File name too long"),
    ],
    ids=["folder", "spec", "under a file", "long"],
)
def test_a_path_that_cannot_work_is_refused_before_the_run(tmp_path, name, says):
    (tmp_path / "a.yaml").touch()
    with pytest.raises(UsageError, match=says):
        ensure_writable(tmp_path / name, JUNIT)


def test_a_full_disk_is_found_before_the_run(tmp_path):
    with pytest.raises(UsageError, match="File too large"), room_for(0):
        ensure_writable(tmp_path / "junit.xml", JUNIT)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_found_before_the_run(tmp_path):
    (tmp_path / "locked").mkdir(mode=0o555)
    with pytest.raises(UsageError, match="Permission denied"):
        ensure_writable(tmp_path / "locked" / "junit.xml", JUNIT)


def test_a_link_is_followed_and_a_pipe_is_written_to(tmp_path):
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        ensure_writable(tmp_path / name, JUNIT)
        with replacing(tmp_path / name) as file:
            file.write("report")
    assert (tmp_path / "real").read_bytes() == os.read(reader, 100) == b"report"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
    os.close(reader)


FLAGS = {"junit": JUnitReport, "json": JsonReport, "html": HtmlReport}
NOT_REPORTS = {
    "ops.py": b'FORMAT = {"format": "specrunner-results"}',
    "__init__.py": b"",
    "spec.json": b'{"tests": []}',
    "pom.xml": b'<?xml version="1.0"?><project><testsuite/></project>',
    "index.html": b"<!doctype html>\n<title>Home</title>",
    "weights": bytes(range(256)),
}


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("name", NOT_REPORTS)
def test_a_file_that_is_no_report_is_not_replaced(tmp_path, flag, name):
    (tmp_path / name).write_bytes(NOT_REPORTS[name])
    (tmp_path / "link").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link"):
        with pytest.raises(UsageError, match=f"would replace {path}, which is not"):
            file_reports(**{flag: path})


@pytest.mark.parametrize("flag", FLAGS)
def test_a_report_replaces_only_its_own_kind_or_an_empty_file(tmp_path, flag):
    (path := tmp_path / "report").touch()
    for _ in range(2):
        publish(varied_run(), *file_reports(**{flag: path}))
    assert path.stat().st_size > 0
    for other in FLAGS.keys() - {flag}:
        with pytest.raises(UsageError, match="would replace"):
            file_reports(**{other: path})
