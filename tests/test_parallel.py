import math

import pytest

from detect_eval.parallel import cgroup_quota


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        (
            "0::/jobs/one",
            {"cpu.max": "max 100000", "jobs/cpu.max": "300000 100000", "jobs/one/cpu.max": "max 100000"},
            3,
        ),
        ("0::/jobs/one", {"jobs/cpu.max": "300000 100000", "jobs/one/cpu.max": "50000 100000"}, 1),
        ("5:memory:/a\n4:cpu,cpuacct:/b", {"cpu/b/cpu.cfs_quota_us": "400000", "cpu/b/cpu.cfs_period_us": "100000"}, 4),
        ("4:cpu:/docker/unseen", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, membership, files, cpus):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{name}": own for name, own in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")

    assert cgroup_quota(tmp_path) == cpus
