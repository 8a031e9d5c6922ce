"""What a code object does and which names it loads, whatever lines it is written on."""

import dis
from collections.abc import Iterator
from types import CodeType

from lightning_perceptra.provenance.hashing import hash_data

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def hash_bytecode(code: CodeType) -> str:
    """Return a hash of `code` without its line numbers and docstring, for one version of Python."""
    instructions: list[object] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval == "__firstlineno__":
            instructions.pop()  # a class body has just loaded its own line number
        elif instruction.opcode in dis.hasconst:
            instructions.append((instruction.opname, instruction.argval))
        elif instruction.opname != "EXTENDED_ARG":
            instructions.append((instruction.opname, instruction.arg))
    names = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    parameter_counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return hash_data(
        [instructions, names, parameter_counts, code.co_exceptiontable], _describe_constant
    )


def iterate_nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield from iterate_nested_code(constant)


def find_names(code: CodeType) -> set[str]:
    """Return the names of all globals, attributes and imports in `code`."""
    return {name for nested in iterate_nested_code(code) for name in nested.co_names}


def find_global_names(code: CodeType) -> set[str]:
    """Return the names of the globals and builtins that `code` can load."""
    names = set()
    for nested in iterate_nested_code(code):
        for instruction in dis.get_instructions(nested):
            if instruction.opname in _GLOBAL_LOADS:
                names.add(instruction.argval)
    return names


def find_imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Yield the `name`, `fromlist` and `level` that each import statement gives `__import__`."""
    for nested in iterate_nested_code(code):
        instructions = [i for i in dis.get_instructions(nested) if i.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, from_names = (load.argval for load in instructions[index - 2 : index])
                yield instruction.argval, from_names if isinstance(from_names, tuple) else (), level


def _describe_constant(constant: object) -> str:
    return hash_bytecode(constant) if isinstance(constant, CodeType) else repr(constant)
