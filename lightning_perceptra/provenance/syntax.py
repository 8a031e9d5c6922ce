"""Source code as syntax trees, in which comments, layout and the version of Python do not count."""

import ast
import linecache
import warnings
from functools import lru_cache
from pathlib import Path
from types import CodeType

from lightning_perceptra.provenance.bytecode import hash_bytecode, iterate_nested_code
from lightning_perceptra.provenance.hashing import hash_data


def read_syntax_tree(path: Path) -> ast.Module | None:
    """Return a file's syntax tree, or None if it cannot be read or parsed."""
    try:
        return _parse(path.read_bytes())
    except OSError:
        return None


def hash_syntax(nodes: object) -> str:
    """Return a hash of a syntax tree, or of a list of them."""
    return hash_data(nodes, _describe_node)


def hash_function_syntax(code: CodeType) -> str | None:
    """Return a hash of a function's source, or None if no source compiles to `code` any more."""
    linecache.checkcache(code.co_filename)
    tree = _parse("".join(linecache.getlines(code.co_filename)))
    if tree is None:
        return None
    compiled_hashes = [
        hash_bytecode(compiled)
        for compiled in _compile(tree)
        if compiled.co_firstlineno == code.co_firstlineno and compiled.co_name == code.co_name
    ]
    if hash_bytecode(code) not in compiled_hashes:
        return None
    definitions = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first_node = [*getattr(node, "decorator_list", []), node][0]
            if first_node.lineno == code.co_firstlineno:
                definitions.append(node)
    return hash_syntax(definitions)


def find_library_settings(tree: ast.Module) -> list[ast.stmt]:
    """Return the statements that configure an imported module, other than Matplotlib.

    They are assignments such as `mp.dps = 50`, and calls of a `seed` or `set_…` function such as
    `np.random.seed(0)`. What they change lives in the library, where no value of the user's shows
    it.
    """
    imported_names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module_name = getattr(node, "module", None) or alias.name
                if not module_name.startswith("matplotlib"):
                    imported_names.add(alias.asname or alias.name.partition(".")[0])
    statements: list[ast.stmt] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute):
            names = ast.unparse(node.targets[0]).split(".")
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            names = ast.unparse(node.value.func).split(".")
            if "seed" not in names[-1] and not names[-1].startswith("set_"):
                continue
        else:
            continue
        if names[0].removesuffix("()") in imported_names:
            statements.append(node)
    return statements


@lru_cache(maxsize=64)
def _parse(source: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def _compile(tree: ast.Module) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(iterate_nested_code(compile(tree, "<source>", "exec", dont_inherit=True)))
    except SyntaxError:
        return []


def _describe_node(node: object) -> object:
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {}
    for name, value in ast.iter_fields(node):
        if name == "body" and isinstance(value, list):
            value = [statement for statement in value if not _is_docstring(statement)]
        if value is not None and value != []:  # each version of Python adds optional fields
            fields[name] = value
    return type(node).__name__, fields


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
