"""verl would silently stop calling an override of a method that it has renamed."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

import metamod.training

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def methods():
    """Every method of our subclasses of verl's classes, with whether a verl base class defines it."""
    module_names = [module.name for module in pkgutil.walk_packages(metamod.training.__path__, "metamod.training.")]
    modules = [import_module(name) for name in module_names if not name.endswith(".log_redirect")]
    classes = {cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass)}
    return [
        (function, any(name in vars(base) for base in verl_bases))
        for cls in classes
        if cls.__module__ in module_names
        and (verl_bases := [base for base in cls.__mro__ if base.__module__.startswith("verl.")])
        for name, function in vars(cls).items()
        if inspect.isfunction(function) and function.__name__ == name and not name.startswith("__")
    ]


@pytest.fixture(scope="module")
def verl_source():
    package_directory = Path(import_module("verl").__file__).parent
    return "\n".join(
        path.read_text() for name in ("trainer/ppo/v1", "workers") for path in (package_directory / name).rglob("*.py")
    )


def test_override_decorator_marks_exactly_the_methods_that_verl_defines(methods):
    marked = {function.__qualname__ for function, _ in methods if getattr(function, "__override__", False)}
    assert marked == {function.__qualname__ for function, is_upstream in methods if is_upstream}
    assert len(marked) > 16


def test_verl_calls_every_overridden_private_method(methods, verl_source):
    names = {function.__name__ for function, is_upstream in methods if is_upstream and function.__name__[0] == "_"}
    assert len(names) >= 12
    assert [name for name in names if f"self.{name}(" not in verl_source] == []


def test_verl_reads_every_assigned_private_attribute(verl_source):
    for name in ("_enable_hybrid_replicas", "_autocast_dtype", "_server_handle", "_server_address"):
        assert re.search(rf'self(\.|, "){name}\b', verl_source), name
