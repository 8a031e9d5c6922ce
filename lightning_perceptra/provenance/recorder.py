"""Records what a computation of the user's depends on, and checks such a record later.

A stored result is identified by a key and validated by a manifest. The key is known beforehand:
it has the hashes of the functions and objects that the config names. The manifest is what the
computation then turned out to use beyond those. It maps each dependency to its hash:

| Dependency | Hash of |
|---|---|
| `module:NAME` | All globals of a user's module that was imported on the way |
| `global:MODULE:NAME` | A function or a class that ran, although no hashed value refers to it |
| `package:NAME` | The files of an installed package that ran |
| `file:PATH` | A file that was read; of Python source, its syntax tree |
| `directory:PATH` | The names in a directory that was listed |
| `variable:NAME` | An environment variable |
| `untraceable:REASON` | Nothing. The result is never reused |
"""

import os
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import CodeType, ModuleType

from lightning_perceptra.errors import warn_once
from lightning_perceptra.provenance.hashing import hash_data, hash_file
from lightning_perceptra.provenance.origins import (
    Origin,
    get_origin,
    get_package_name,
    is_library_file,
)
from lightning_perceptra.provenance.packages import hash_package
from lightning_perceptra.provenance.syntax import hash_syntax, read_syntax_tree
from lightning_perceptra.provenance.tracer import Tracer, find_module, suspend_tracing
from lightning_perceptra.provenance.values import ValueHasher

Manifest = dict[str, str]

_NEVER_EQUAL = "unknown"
_SYSTEM_DIRECTORIES = ("/dev", "/proc", "/sys")
_COMPILED_CODE_SUFFIXES = (".pyc", ".nbc", ".nbi")
# A computation may change the user's objects, as when it fills a cache. For the hash that such an
# object had afterwards, this holds its hash from before and the manifest of the computation.
_earlier_states: dict[str, tuple[str, Manifest]] = {}


def merge_manifests(manifests: Iterable[Manifest]) -> Manifest:
    """Return the union of `manifests`. A dependency with two hashes will never be found current."""
    merged: Manifest = {}
    for manifest in manifests:
        for dependency, content_hash in manifest.items():
            if merged.setdefault(dependency, content_hash) != content_hash:
                merged[dependency] = _NEVER_EQUAL
    return merged


@dataclass(frozen=True)
class _HashedObject:
    """An object of the user's, as it was when a recorder first saw it.

    Attributes:
        is_root: Whether the config names it. Otherwise it is a dependency in a manifest.
        first_hash: Its hash at that time.
        stored_hash: What keys and manifests have for it. This is unique if the object cannot be
            inspected, and its earlier hash if only a recorded computation has changed it.
    """

    value: object
    is_root: bool
    hasher: ValueHasher
    first_hash: str
    stored_hash: str


class DependencyRecorder:
    """Computes the keys and the manifests of one invocation of a study.

    It is the `Listener` of its own `Tracer`.
    """

    def __init__(self) -> None:
        self._tracer, self._lock = Tracer(self), threading.RLock()
        self._working_directory = Path.cwd()
        self._scope_count = 0
        self._manifest: Manifest = {}
        self._inherited_manifest: Manifest = {}  # of what had changed the hashed objects before
        self._created_paths: set[Path] = set()
        self._hashed_roots: dict[int, _HashedObject] = {}  # the config's objects, by id
        self._hashed_dependencies: dict[str, _HashedObject] = {}
        self._covered_code: set[CodeType] = set()
        self._covered_packages: set[str] = set()
        self._file_hashes: dict[tuple[Path, int, int], str] = {}

    def hash_config(self, config: object) -> str:
        """Return a key for plain data that may hold functions, classes and other objects.

        An object keeps the hash that it had at first, so hash it before any of the user's code
        runs. If it cannot be inspected, the key is unique.
        """

        def hash_root(value: object) -> str:
            if id(value) not in self._hashed_roots:
                self._hashed_roots[id(value)] = self._hash_object(value, is_root=True)
            return self._hashed_roots[id(value)].stored_hash

        with suspend_tracing():
            return hash_data(config, hash_root)

    @contextmanager
    def record(self) -> Iterator[None]:
        """Add to the manifest what the user's code uses, in any thread.

        At the end those dependencies are dropped again, so that they do not invalidate other
        results. They stay if any hashed object has changed, since it may have cached them.
        """
        previous_manifest = dict(self._manifest)
        with ExitStack() as stack:
            if not self._scope_count:
                stack.enter_context(self._tracer)
            self._scope_count += 1
            try:
                yield
            finally:
                self._scope_count -= 1
                self._end_scope(previous_manifest)

    def get_manifest(self) -> Manifest:
        """Return the dependencies that have been recorded so far."""
        with self._lock:
            return merge_manifests([self._inherited_manifest, self._manifest])

    def find_change(self, manifest: Manifest) -> str | None:
        """Return a sentence on the first dependency that is not current, or None if all are.

        The modules that `manifest` names are imported.
        """
        with suspend_tracing():
            for dependency, content_hash in manifest.items():
                kind, _, name = dependency.partition(":")
                if kind == "untraceable":
                    return f"Your code {name}, so its inputs are unknown."
                if content_hash == _NEVER_EQUAL or content_hash != self._hash_dependency(
                    dependency
                ):
                    return f"The {kind} {name} has changed."
        return None

    def covers_code(self, code: CodeType) -> bool:
        return code in self._covered_code

    def uses_package(self, package_name: str) -> bool:
        return package_name in self._covered_packages or f"package:{package_name}" in self._manifest

    def on_user_code(self, code: CodeType, namespace: Mapping[str, object]) -> None:
        module_name = namespace.get("__name__")
        if self.covers_code(code) or f"module:{module_name}" in self._manifest:
            return
        if code.co_name == "__annotate__":  # it runs when a function's signature is read
            return
        has_file = Path(code.co_filename).is_file()
        if has_file and code.co_name == "<module>":  # `runpy` runs it, or an import by its path
            self.on_file_read(Path(code.co_filename))
        if has_file and f"file:{self._name_path(Path(code.co_filename))}" in self._manifest:
            return
        if find_module(namespace) is not None:
            global_name = code.co_qualname.partition(".")[0]
            if global_name in namespace and _refers_to(namespace[global_name], code):
                self._add(f"global:{module_name}:{global_name}")
                return
            if not has_file or _refers_to(find_module(namespace), code):
                self._add(f"module:{module_name}")  # text for `eval` can load any of its globals
                return
        self.on_untraceable(f"runs {code.co_qualname}, which no module refers to")

    def on_package(self, package_name: str) -> None:
        if f"package:{package_name}" not in self._manifest:
            self._add(f"package:{package_name}")

    def on_import(self, module: ModuleType) -> None:
        origin = get_origin(vars(module))
        if origin is Origin.USER:
            self._add(f"module:{module.__name__}")
        elif origin is Origin.INSTALLED:
            self.on_package(get_package_name(vars(module)))

    def on_file_read(self, path: Path) -> None:
        if self._is_input(path) and path.suffix not in _COMPILED_CODE_SUFFIXES:
            self._add(f"file:{self._name_path(path)}")

    def on_file_created(self, path: Path) -> None:
        self._created_paths.add(path.absolute())

    def on_directory_listed(self, path: Path) -> None:
        if self._is_input(path):
            self._add(f"directory:{self._name_path(path)}")

    def on_variable_read(self, name: str) -> None:
        self._add(f"variable:{name}")

    def on_untraceable(self, reason: str) -> None:
        with self._lock:
            self._manifest[f"untraceable:{reason}"] = _NEVER_EQUAL

    def _add(self, dependency: str) -> None:
        content_hash = self._hash_dependency(dependency)
        with self._lock:
            is_new = dependency not in self._manifest
            if self._manifest.setdefault(dependency, content_hash) != content_hash:
                self._manifest[dependency] = _NEVER_EQUAL
        if is_new and (hashed := self._hashed_dependencies.get(dependency)):
            for submodule in hashed.hasher.find_submodules():
                self.on_import(submodule)

    def _end_scope(self, previous_manifest: Manifest) -> None:
        has_changed_state = False
        with suspend_tracing():
            for hashed in (*self._hashed_roots.values(), *self._hashed_dependencies.values()):
                current_hash = ValueHasher(hashed.is_root).hash_value(hashed.value)
                if current_hash != hashed.first_hash:
                    _earlier_states[current_hash] = hashed.stored_hash, self.get_manifest()
                    has_changed_state = True
        if not has_changed_state:
            self._manifest = previous_manifest
            self._created_paths.clear()
            self._tracer.reset()

    def _is_input(self, path: Path) -> bool:
        path = path.absolute()
        is_system_file = any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))
        if path.is_relative_to("/dev/shm"):
            is_system_file = False
        return not (is_system_file or is_library_file(path) or path in self._created_paths)

    def _name_path(self, path: Path) -> str:
        """Name `path` from the working directory, so that a copied project has its own files."""
        if path.is_absolute() and not path.is_relative_to(self._working_directory):
            return str(path)
        return os.path.relpath(path, self._working_directory)

    def _hash_dependency(self, dependency: str) -> str:
        kind, _, name = dependency.partition(":")
        if kind in ("module", "global"):
            if dependency not in self._hashed_dependencies:
                if (value := _import_object(name)) is None:
                    return _NEVER_EQUAL
                self._hashed_dependencies[dependency] = self._hash_object(value, is_root=False)
            return self._hashed_dependencies[dependency].stored_hash
        if kind == "package":
            return hash_package(name)
        if kind == "variable":
            return hash_data(os.environ.get(name))
        path = self._working_directory / name
        try:
            if kind == "directory":
                names = sorted(child.name for child in path.iterdir())
                return hash_data([name for name in names if name != "__pycache__"])
            status = path.stat()
        except OSError:
            return "missing"
        version = path, status.st_size, status.st_ctime_ns
        if version not in self._file_hashes:
            tree = read_syntax_tree(path) if path.suffix == ".py" else None
            self._file_hashes[version] = hash_syntax(tree) if tree else str(hash_file(path))
        return self._file_hashes[version]

    def _hash_object(self, value: object, is_root: bool) -> _HashedObject:
        hasher = ValueHasher(include_submodules=is_root)
        first_hash = stored_hash = hasher.hash_value(value)
        if hasher.opaque_types:
            stored_hash = uuid.uuid4().hex
            warn_once(
                f"{getattr(value, '__name__', type(value).__name__)} refers to a "
                f"{min(hasher.opaque_types)}, which cannot be compared with an earlier one, so its "
                "results are computed again every time."
            )
        elif first_hash in _earlier_states and self._is_replayable(first_hash):
            stored_hash, manifest = _earlier_states[first_hash]
            self._inherited_manifest = merge_manifests([self._inherited_manifest, manifest])
        self._covered_packages |= hasher.package_names
        if is_root:
            self._covered_code |= hasher.code_objects
        return _HashedObject(value, is_root, hasher, first_hash, stored_hash)

    def _is_replayable(self, state_hash: str) -> bool:
        """Return whether the computation that left an object in this state would do so again."""
        for dependency, content_hash in _earlier_states[state_hash][1].items():
            kind, _, name = dependency.partition(":")
            if kind in ("module", "global"):
                hasher = ValueHasher(include_submodules=False)
                current_hash = hasher.hash_value(_import_object(name))
                if current_hash != content_hash and current_hash in _earlier_states:
                    current_hash = _earlier_states[current_hash][0]
                if current_hash != content_hash:
                    return False
            elif self.find_change({dependency: content_hash}):
                return False
        return True


def _import_object(name: str) -> object:
    """Return the module `MODULE` or its global `MODULE:NAME`, or None if that is not available."""
    module_name, _, global_name = name.partition(":")
    try:
        module = import_module(module_name)
    except Exception:  # an import runs the module, which may raise anything
        return None
    return getattr(module, global_name, None) if global_name else module


def _refers_to(value: object, code: CodeType) -> bool:
    hasher = ValueHasher()
    hasher.hash_value(value)
    return code in hasher.code_objects
