"""Checks for optional dependencies, and the command that installs a missing extra."""

import json
import shlex
import sys
from importlib.metadata import distribution
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from metamod.errors import UserError

# As `tool.uv.override-dependencies` in pyproject.toml, which uv reads only inside the checkout.
VERL_OVERRIDES = ("tensordict>=0.17,<0.18", "transformers>=5.27,<5.28")


def require_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        raise UserError(f"{module} is not installed: run {build_install_command(extra)}")


def build_install_command(extra: str) -> str:
    """Return a shell command that adds `extra` to this environment, from the source that metamod was installed from.

    It uses uv, because pip enforces verl's outdated bounds on Python, tensordict and transformers.
    """
    python = shlex.quote(sys.executable)
    install_uv = "" if find_spec("uv") or not find_spec("pip") else f"{python} -m pip install uv && "
    uv = f"{python} -m uv" if find_spec("uv") or install_uv else "uv"
    overrides = shlex.join(["printf", r"%s\n", *VERL_OVERRIDES])
    return f"{install_uv}{overrides} | {uv} pip install --python {python} --override - {_format_requirement(extra)}"


def _format_requirement(extra: str) -> str:
    """Return uv's arguments for the origin recorded in `direct_url.json`. The bare name would be sought on PyPI."""
    origin = json.loads(distribution("metamod").read_text("direct_url.json") or '{"url": "PATH_OR_URL"}')
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return shlex.join(["--editable", f"{unquote(urlsplit(url).path)}[{extra}]"])
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return shlex.quote(f"metamod[{extra}] @ {url}")
