"""The memory check under resource limits, and under cgroups that are described by files."""

from pathlib import Path

import psutil
import pytest

import lightning_perceptra as lp
from lightning_perceptra import memory

MIB = 2**20


@pytest.mark.skipif(not psutil.LINUX, reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("limit_name", "usage_name"), [("AS", "vms"), ("DATA", "data")])
def test_a_population_beyond_a_resource_limit_is_refused(limit_name, usage_name):
    lp.train(lp.Convex1D(), steps=1, width=4)  # loads the libraries
    process, resource = psutil.Process(), getattr(psutil, f"RLIMIT_{limit_name}")
    soft_limit, hard_limit = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage_name) + 512 * MIB, hard_limit))
    try:
        assert memory.get_available_memory() == pytest.approx(512 * MIB, abs=16 * MIB)
        with pytest.raises(lp.PerceptraError, match=r"would need 1\.\d GiB and 0\.5 GiB are free"):
            lp.train(lp.Convex1D(), steps=1, width=50_000, seeds=250)
    finally:
        process.rlimit(resource, (soft_limit, hard_limit))


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PROCESS_DIRECTORY", tmp_path)

    def write(membership, mount_root, file_system, files):
        Path("cgroup").write_text(f"3:cpu:/other\n{membership}\n")
        Path("mountinfo").write_text(
            "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
            f"30 20 0:26 {mount_root} {tmp_path}/mount rw - {file_system} cgroup rw\n"
        )
        for name, content in files.items():
            Path("mount", name).parent.mkdir(parents=True, exist_ok=True)
            Path("mount", name).write_text(f"{content}\n")

    return write


def test_a_v2_limit_on_an_ancestor_applies_and_page_cache_is_available(write_cgroups):
    statistics = f"anon {30 * MIB}\nshmem {5 * MIB}\nactive_file {MIB}\ninactive_file {59 * MIB}"
    files = {"job/memory.max": 100 * MIB, "job/memory.current": 95 * MIB}
    files |= {"job/memory.stat": statistics, "job/step/memory.stat": statistics}
    files |= {"job/step/memory.max": "max", "job/step/memory.current": 95 * MIB}
    write_cgroups("0::/job/step", "/", "cgroup2", files)
    assert memory.get_available_memory() == 65 * MIB


def test_a_v1_limit_applies_in_a_container_that_sees_only_its_subtree(write_cgroups):
    files = {"memory.limit_in_bytes": 100 * MIB, "memory.usage_in_bytes": 80 * MIB}
    files["memory.stat"] = f"inactive_file {MIB}\ntotal_inactive_file {10 * MIB}"
    write_cgroups("4:memory:/docker/abc", "/docker/abc", "cgroup", files)
    assert memory.get_available_memory() == 30 * MIB


@pytest.mark.parametrize("has_cgroups", [False, True])
def test_without_a_limit_the_hosts_memory_is_available(has_cgroups, write_cgroups, monkeypatch):
    if has_cgroups:
        files = {"memory.limit_in_bytes": 2**63 - 4096, "memory.usage_in_bytes": MIB}
        write_cgroups("4:memory:/", "/", "cgroup", files | {"memory.stat": "cache 0"})
    host_memory = psutil.virtual_memory()._replace(available=7 * MIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host_memory)
    assert memory.get_available_memory() == 7 * MIB
