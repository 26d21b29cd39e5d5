import json
import shlex
from types import SimpleNamespace

import pytest

from metamod.utils import extras


@pytest.mark.parametrize(
    ("origin", "expected_arguments"),
    [
        ({"url": "file:///a%20b", "dir_info": {"editable": True}}, ["--editable", "/a b[train]"]),
        ({"url": "file:///a%20b", "dir_info": {}}, ["metamod[train] @ file:///a%20b"]),
        ({"url": "file:///metamod.whl", "archive_info": {}}, ["metamod[train] @ file:///metamod.whl"]),
        ({"url": "file:///r", "vcs_info": {"vcs": "git", "commit_id": "c0"}}, ["metamod[train] @ git+file:///r@c0"]),
        (None, ["metamod[train] @ PATH_OR_URL"]),
    ],
)
def test_install_command_names_the_source_of_the_installed_package(monkeypatch, origin, expected_arguments):
    distribution = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(extras, "distribution", lambda name: distribution)
    arguments = shlex.split(extras.build_install_command("train"))
    assert arguments[arguments.index("--override") + 1 :] == ["-", *expected_arguments]
