"""A user's modules in the working directory, and studies that call them."""

import importlib
import os
import sys
from pathlib import Path

import lightning_perceptra as lp
from lightning_perceptra.io.presets import merge

POPULATION = {
    "model": {
        "class_path": "PerceptronModule",
        "init_args": {"width": 2, "seeds": 1, "backend": "batched"},
    },
    "data": {"class_path": "Convex1D", "init_args": {"n": 4, "n_val": 0, "n_test": 2}},
    "trainer": {"max_steps": 2},
}


class UserProject:
    """Writes modules, and unloads them so that the next import is that of a new process."""

    def __init__(self, monkeypatch):
        self._directory = Path.cwd()
        monkeypatch.syspath_prepend(self._directory)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.unload_modules()

    def write(self, **contents):
        """Write each NAME.py, or the file NAME if that has a suffix, and unload all modules."""
        for name, text in contents.items():
            path = Path(name if "." in name else f"{name}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        self.unload_modules()

    def unload_modules(self):
        prefix = f"{self._directory}{os.sep}"
        for name, module in list(sys.modules.items()):
            file_name = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file_name, str) and file_name.startswith(prefix):
                del sys.modules[name]
        importlib.invalidate_caches()


def run_table(function="user.compute"):
    """Return the `value` in a study's table, and the number of calls in its cache."""
    results = lp.run_study({"tables": {"t": {"function": function}}}, "study", report=False)
    return results.tables["t"]["value"].item(), len(list(Path("study/cache").iterdir()))


def run_population(**changes):
    return lp.run_study(merge(POPULATION, changes), "study", report=False)


def count_runs():
    return len(list(Path("study/runs").iterdir()))


def check_table_follows_edits(project, templates, preloaded_module=None):
    """Check a table whose value is the VALUE in `templates`, over a comment and an edit."""
    steps = [("2", "", (2, 1)), ("2", "# A comment\n\n", (2, 1)), ("3", "", (3, 2))]
    for value, comment, expected in [*steps, ("2", "", (2, 2))]:
        contents = {}
        for name, template in templates.items():
            is_code = "." not in name or name.endswith(".py")
            contents[name] = (comment if is_code else "") + template.replace("VALUE", value)
        project.write(**contents)
        if preloaded_module:
            importlib.import_module(preloaded_module)
        assert run_table() == expected
