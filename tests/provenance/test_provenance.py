"""A study reuses a stored result exactly while all that it depends on is unchanged."""

import importlib
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from user_project import (
    check_table_follows_edits,
    count_runs,
    run_population,
    run_table,
)

import lightning_perceptra as lp
from lightning_perceptra.provenance import packages


def define_compute(expression, setup="", statement="pass"):
    return f"{setup}\ndef compute():\n    {statement}\n    return {{'value': {expression}}}\n"


HELPER = "CONSTANT = VALUE\ndef get_value(): return VALUE\n"
IMPORTS = {
    "function": define_compute("get_value()", "from helper import get_value"),
    "constant": define_compute("CONSTANT", "from helper import *"),
    "getattr": define_compute("getattr(helper, 'CON' + 'STANT')", "import helper"),
    "local import": define_compute("helper.get_value()", statement="import helper"),
    "local constant": define_compute("CONSTANT", statement="from helper import CONSTANT"),
    "import_module": define_compute(
        "load('helper').CONSTANT", "from importlib import import_module as load"
    ),
    "__import__": define_compute("__import__('helper').CONSTANT"),
    "exec": define_compute(
        "scope['CONSTANT']", statement="exec('from helper import *', scope := {})"
    ),
    "runpy": define_compute("runpy.run_path('helper.py')['get_value']()", "import runpy"),
}


@pytest.mark.parametrize("preloaded_module", [None, "helper"])
@pytest.mark.parametrize("case", IMPORTS)
def test_an_edited_helper_is_noticed_however_it_is_imported(project, case, preloaded_module):
    check_table_follows_edits(project, {"user": IMPORTS[case], "helper": HELPER}, preloaded_module)


PACKAGE_IMPORTS = {
    "top level": define_compute("package.inner.CONSTANT", "import package.inner"),
    "getattr": define_compute("getattr(package, 'in' + 'ner').CONSTANT", "import package.inner"),
    "local": define_compute("package.inner.CONSTANT", statement="import package.inner"),
    "local from": define_compute("inner.CONSTANT", statement="from package import inner"),
    "attribute": define_compute("p.inner.CONSTANT", "import package.inner", "import package as p"),
}


@pytest.mark.parametrize("case", PACKAGE_IMPORTS)
def test_an_edited_submodule_is_noticed(project, case):
    templates = {"user": PACKAGE_IMPORTS[case], "package/__init__.py": ""}
    check_table_follows_edits(project, templates | {"package/inner.py": HELPER})


@pytest.mark.parametrize("case", ["top level", "local from"])
def test_another_module_of_the_same_package_does_not_count(project, case):
    project.write(user=PACKAGE_IMPORTS[case], **{"package/__init__.py": ""})
    for color in ("red", "blue"):
        project.write(**{"package/inner.py": "CONSTANT = 2", "package/plots.py": f"C = {color!r}"})
        importlib.import_module("package.plots")
        assert run_table() == (2, 1)


def test_a_helper_that_is_taken_from_sys_modules_is_noticed(project):
    for value in (2, 3):
        source = define_compute("sys.modules['helper'].CONSTANT", "import sys, helper")
        project.write(user=source, helper=f"CONSTANT = {value}")
        assert run_table()[0] == value


VALUES = {
    "computed global": ("TABLE['k']", "TABLE = {}\nTABLE['k'] = VALUE"),
    "globals": ("globals()['K']", "K = VALUE"),
    "eval": ("eval('K')", "K = VALUE"),
    "closure": ("get()", "get = (lambda k: lambda: k)(VALUE)"),
    "default": ("get()", "def get(*, k=VALUE): return k"),
    "partial": ("get()", "from functools import partial\nget = partial(abs, VALUE)"),
    "key order": ("next(iter(D))", "D = dict.fromkeys([VALUE, 2, 3])"),
    "annotated class": ("Options.k", "class Options:\n    k: int = VALUE"),
    "local class": ("get()", "def get():\n    class A:\n        k = VALUE\n    return A.k"),
    "dataclass": (
        "o.k",
        "from dataclasses import *\n@dataclass(slots=True)\nclass O:\n    k: int\no = O(VALUE)",
    ),
    "hidden state": (
        "o.k",
        "class O:\n    def __getstate__(self): return {}\no = O()\no.k = VALUE",
    ),
    "named tuple": ("T().k", "import typing\nclass T(typing.NamedTuple):\n    k: int = VALUE"),
    "enum": ("E.K.value", "import enum\nclass E(enum.Enum):\n    K = VALUE"),
    "static method": ("A.get()", "class A:\n    @staticmethod\n    def get(): return VALUE"),
    "array": ("a.max()", "import numpy\na = numpy.zeros(5000)\na[2500] = VALUE"),
    "frame": ("f.k[0]", "import pandas\nf = pandas.DataFrame({'k': [VALUE], 't': ['a']})"),
    "network": ("n.bias.item()", "import torch\nn = torch.nn.LayerNorm(1)\nn.bias.data += VALUE"),
    "cache": ("get()", "import functools\n@functools.lru_cache\ndef get(): return VALUE"),
    "logger": ("log.debug('') or VALUE", "import logging\nlog = logging.getLogger('user')"),
    "scipy": ("norm(VALUE).mean()", "from scipy.stats import norm"),
    "njit": (
        "get()",
        "import numba\nK = VALUE\nf = numba.njit(lambda: K)\nget = numba.njit(lambda: f())",
    ),
    "vectorize": (
        "get(0.0)",
        "import numba\n@numba.vectorize(['f8(f8)'])\ndef get(x): return x + VALUE",
    ),
    "library setting": ("np.stored", "import numpy.lib as np\nnp.stored = VALUE"),
}


@pytest.mark.parametrize("case", VALUES)
def test_an_edited_value_is_noticed(project, case, monkeypatch):
    monkeypatch.setattr(np.lib, "stored", None, raising=False)
    monkeypatch.setattr(packages, "_get_process_start_time", lambda: np.inf)
    check_table_follows_edits(project, {"user": define_compute(*VALUES[case])})


FILE_READS = {
    "open": ("int(open('data/k.txt').read())", ""),
    "numpy": ("numpy.loadtxt('data/k.txt').item()", "import numpy"),
    "at import": ("K", "K = int(open('data/k.txt').read())"),
    "cached": (
        "get()",
        "import functools\nget = functools.cache(lambda: int(open('data/k.txt').read()))",
    ),
    "thread": (
        "Pool().submit(numpy.loadtxt, 'data/k.txt').result().item()",
        "import numpy\nfrom concurrent.futures import ThreadPoolExecutor as Pool",
    ),
}


@pytest.mark.parametrize("case", FILE_READS)
def test_an_edited_data_file_is_noticed(project, case):
    templates = {"user": define_compute(*FILE_READS[case]), "data/k.txt": "VALUE"}
    check_table_follows_edits(project, templates)


def test_a_directory_listing_and_an_environment_variable_are_noticed(project, monkeypatch):
    source = define_compute(
        "len(glob.glob('data/*')) * int(os.getenv('FACTOR'))", "import glob, os"
    )
    project.write(user=source, **{"data/a.txt": ""})
    monkeypatch.setenv("FACTOR", "2")
    assert run_table() == run_table() == (2, 1)
    Path("data/b.txt").touch()
    assert run_table() == (4, 2)
    monkeypatch.setenv("FACTOR", "3")
    assert run_table() == (6, 3)


def test_a_module_with_a_standard_name_is_the_users(project):
    source = define_compute("colorsys.get_value()", "import colorsys")
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, "colorsys", raising=False)
        check_table_follows_edits(project, {"user": source, "colorsys": HELPER})
        project.unload_modules()


def test_a_seed_that_a_module_sets_is_noticed(project, monkeypatch):
    monkeypatch.setattr(packages, "_get_process_start_time", lambda: np.inf)
    source = define_compute("random.random()", "import random\nSEED = {}\nrandom.seed(SEED)")
    actual = []
    for seed in (1, 2, 1):
        project.write(user=source.replace("{}", str(seed)))
        actual.append(run_table())
    first, second = (pytest.approx(random.Random(seed).random()) for seed in (1, 2))
    assert actual == [(first, 1), (second, 2), (first, 2)]


@pytest.mark.parametrize("case", ["function", "local constant"])
def test_a_module_edited_after_its_import_is_stored_as_the_code_that_ran(project, case):
    project.write(user=IMPORTS[case], helper=HELPER.replace("VALUE", "2"))
    importlib.import_module("helper")
    Path("helper.py").write_text(HELPER.replace("VALUE", "3"))
    assert run_table() == (2, 1)
    project.unload_modules()
    assert run_table() == (3, 2)


def test_a_global_that_numba_has_frozen_is_stored_as_the_code_that_ran(project):
    source = define_compute("get()", "import numba\nK = 2\nget = numba.njit(lambda: K)")
    project.write(user=source)
    assert run_table() == run_table() == (2, 1)
    sys.modules["user"].K = 3
    assert run_table()[0] == 2
    project.write(user=source.replace("K = 2", "K = 3"))
    assert run_table()[0] == 3


def test_a_filled_cache_is_reused_and_hides_no_file_from_a_later_study(project):
    project.write(user=define_compute(*FILE_READS["cached"]), **{"data/k.txt": "2"})
    assert run_table() == run_table() == (2, 1)
    shutil.rmtree("study")
    assert run_table() == (2, 1)  # from the function's cache, without reading the file
    project.write(**{"data/k.txt": "3"})
    assert run_table() == (3, 2)


def test_code_without_a_file_is_compared_by_value():
    def create_function(body="K", constant=2, factor=1, name="compute"):
        namespace = {"__name__": "cell", "K": constant}
        source = f"def get(): return {body}\ndef make(c):\n"
        exec(f"{source}  def {name}(): return dict(value=c * get())\n  return {name}", namespace)
        return namespace["make"](factor)

    assert run_table(create_function()) == run_table(create_function()) == (2, 1)
    assert run_table(create_function(body="-K")) == (-2, 2)
    assert run_table(create_function(constant=3)) == (3, 3)
    assert run_table(create_function(factor=2)) == (4, 4)
    assert run_table(create_function(name="renamed")) == (2, 5)  # a measure's name is its column


def test_code_that_is_reached_through_a_library_is_noticed(project, monkeypatch):
    monkeypatch.setattr(np.lib, "plugin", None, raising=False)
    templates = {
        "user": define_compute("numpy.lib.plugin()", "import numpy, helper"),
        "helper": f"import numpy\n{HELPER}setattr(numpy.lib, 'plugin', get_value)",
    }
    check_table_follows_edits(project, templates)


@pytest.mark.parametrize(
    ("expression", "setup", "message"),
    [
        ("next(numbers)", "numbers = (k for k in [2])", "refers to a generator"),
        ("int(check_output(['echo', '2']))", "from subprocess import *", "another process"),
    ],
)
def test_what_cannot_be_inspected_is_computed_again(project, capsys, expression, setup, message):
    for call_count in (1, 2):
        project.write(user=define_compute(expression, setup))
        assert run_table() == (2, call_count)
    assert message in capsys.readouterr().err


INSTALLED = {
    "site-packages/rules/__init__.py": "from rules.inner import get_value\n__version__ = '1'",
    "site-packages/rules/inner.py": "from constants import K\ndef get_value(): return K[0]",
    "site-packages/constants.py": "K = [2]",
}


@pytest.mark.parametrize(
    "source",
    [
        define_compute("get_value()", "from rules import get_value"),
        define_compute("rules.get_value()", statement="import rules"),
    ],
)
def test_an_installed_package_is_compared_by_its_files(project, monkeypatch, source):
    monkeypatch.setattr(packages, "_get_process_start_time", lambda: np.inf)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    project.write(user=source, **INSTALLED)
    assert run_table() == (2, 1)
    project.write(**{"site-packages/constants.py": "K = [3]"})
    assert run_table() == (3, 2)
    project.write(**{"site-packages/rules/inner.py": "def get_value(): return 4"})
    assert run_table() == (4, 3)
    project.write(**INSTALLED)
    assert run_table() == (2, 3)


def test_a_package_upgraded_after_its_import_is_not_taken_for_the_code_that_ran(
    project, monkeypatch
):
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    project.write(user=define_compute("rules.get_value()", "import rules"), **INSTALLED)
    importlib.import_module("rules")
    Path("site-packages/constants.py").write_text("K = [3]")
    assert run_table() == (2, 1)
    project.unload_modules()
    assert run_table() == (3, 2)


def test_a_file_that_an_installed_package_reads_unobserved_is_noticed(project, monkeypatch):
    monkeypatch.setattr(packages, "_get_process_start_time", lambda: np.inf)
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    reader = "import os\ndef load(path): return os.stat(path).st_size"  # no audit event, as in C
    source = define_compute("reader.load('k.h5')", "import reader")
    project.write(user=source, **{"site-packages/reader.py": reader, "k.h5": "ab"})
    assert run_table() == run_table() == (2, 1)
    project.write(**{"k.h5": "abc"})
    assert run_table() == (3, 2)


def test_a_study_retrains_after_this_package_changes(monkeypatch):
    Path("extra").mkdir()
    locations = [*lp.__spec__.submodule_search_locations, "extra"]
    monkeypatch.setattr(lp.__spec__, "submodule_search_locations", locations)
    actual = []
    for text in ("", "", "EDITED = True"):
        Path("extra/rules.py").write_text(text)
        packages.hash_own_package.cache_clear()
        run_population(tables={"t": {"function": lambda: {"value": 1}}})
        actual.append((count_runs(), len(list(Path("study/cache").iterdir()))))
    packages.hash_own_package.cache_clear()
    assert actual == [(1, 1), (1, 1), (2, 2)]
