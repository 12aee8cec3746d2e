from importlib.metadata import version

from specrunner import load
from specrunner.plan.packages import package_versions
from tests.support import write


def test_ops_references_and_local_modules_name_their_packages(tmp_path):
    files = {
        "a.yaml": """
            defaults: {inputs: {rich: {shape: [1]}}}
            tests:
              - {name: a, op: [nn.Tanh, {yaml.Loader: []}], checks: [matches: {op: safetensors.f}]}
              - {name: b, op: packaging.f(rich) + nowhere.f(rich)}
              - {name: c, op: typer.f}
        """,
        "typer.py": "import os, helper\nraise SystemExit",
        "helper/inner.py": "def f():\n    from psutil.tests import x",
    }
    found = package_versions(load(write(tmp_path, files) / "a.yaml").jobs)
    assert found == {name: version(name) for name in ("PyYAML", "packaging", "psutil", "safetensors")}
