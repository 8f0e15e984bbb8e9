"""Each public callable's docstring has an entry for each of its parameters."""

import inspect
import re
from enum import Enum

import pytest

import sdp
import structpred as sp


def list_public_callables():
    for package in sp, sp.nn, sdp:
        for name in package.__all__:
            export = getattr(package, name)
            if inspect.isclass(export) and issubclass(export, BaseException | Enum):
                continue
            yield pytest.param(export, id=f"{package.__name__}.{name}")
            for member_name, member in vars(export).items() if inspect.isclass(export) else ():
                if inspect.isfunction(member) and not member_name.startswith("_"):
                    yield pytest.param(member, id=f"{package.__name__}.{name}.{member_name}")


@pytest.mark.parametrize("function", list(list_public_callables()))
def test_docstring_describes_each_parameter(function):
    docstring = inspect.getdoc(function) or ""
    parameters = [name for name in inspect.signature(function).parameters if name != "self"]
    is_inherited = inspect.isclass(function) and not {"__init__", "__new__"} & vars(function).keys()
    undocumented = [
        name
        for name in parameters
        if not (is_inherited or name.startswith("_"))
        and not re.search(rf"^\s+\**{name}: ", docstring, re.MULTILINE)
    ]
    assert docstring and not undocumented
