"""How much more memory this process can use, within its own limits and its cgroup's."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil


class _CgroupFiles(NamedTuple):
    """The names of a memory controller's files, and of the reclaimable items in its memory.stat."""

    limit: str
    usage: str
    reclaimable: tuple[str, ...]


_CGROUP_FILES = {
    "cgroup": _CgroupFiles(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _CgroupFiles(
        "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
    ),
}
_PROCESS_DIRECTORY = Path("/proc/self")


def get_available_memory() -> int:
    """The bytes that this process can still allocate.

    That is the least of the host's available memory, what RLIMIT_AS and RLIMIT_DATA leave, and what
    the limits of its cgroup and that one's ancestors leave. Page cache counts as available.
    """
    available = [psutil.virtual_memory().available, *_iterate_rlimit_headroom()]
    for directory, files in _iterate_cgroups():
        if (headroom := _read_cgroup_headroom(directory, files)) is not None:
            available.append(headroom)
    return max(0, min(available))


def _iterate_rlimit_headroom() -> Iterator[int]:
    if not psutil.LINUX:
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        soft_limit = process.rlimit(resource)[0]
        if soft_limit != psutil.RLIM_INFINITY:
            yield soft_limit - used


def _iterate_cgroups() -> Iterator[tuple[Path, _CgroupFiles]]:
    """The directories of this process's memory cgroup and of its visible ancestors."""
    try:
        memberships = (_PROCESS_DIRECTORY / "cgroup").read_text(errors="replace").splitlines()
        mounts = (_PROCESS_DIRECTORY / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    paths = {}
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)
    for mount in mounts:
        fields = mount.split(" ")
        root, mount_point, file_system = fields[3], fields[4], fields[fields.index("-") + 1]
        # A container may see only its own subtree, whose path on the host is `root`.
        if file_system in paths and paths[file_system].is_relative_to(root):
            relative = paths[file_system].relative_to(root)
            for ancestor in (relative, *relative.parents):
                yield Path(mount_point, ancestor), _CGROUP_FILES[file_system]


def _read_cgroup_headroom(directory: Path, files: _CgroupFiles) -> int | None:
    """The bytes left under a cgroup's limit, or None if it has no limit that can be read."""
    try:
        limit = int((directory / files.limit).read_text())  # "max" is no limit
        usage = int((directory / files.usage).read_text())
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):
        return None
    return limit - usage + sum(int(statistics.get(name, 0)) for name in files.reclaimable)
