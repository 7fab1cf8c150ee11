/* Limits on cores and memory, with cgroups mocked up as files. */
#include "os/machine.h"

#include "support_sandbox.h"

#include <math.h>
#include <sched.h>
#include <unistd.h>

static void no_cgroup_is_no_limit(void **state) {
    (void)state;
    assert_true(isinf(cgroup_cores(".")) && isinf(cgroup_bytes(".")));
}

static void version_2_takes_the_tightest_ancestor(void **state) {
    (void)state;
    sandbox_write("proc/self/cgroup", "0::/outer/inner\n");
    sandbox_write("proc/self/mountinfo",
                  "nonsense\n - cgroup2\n22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                  "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    sandbox_write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    sandbox_write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
    assert_true(isinf(cgroup_cores(".")) && isinf(cgroup_bytes(".")));
    sandbox_write("sys/fs/cgroup/outer/cpu.max", "250000 100000\n");
    sandbox_write("sys/fs/cgroup/outer/memory.max", "8589934592\n");
    sandbox_write("sys/fs/cgroup/outer/inner/memory.max", "4096\n");
    assert_true(cgroup_cores(".") == 2.5 && cgroup_bytes(".") == 4096);
}

static void version_1_is_read_at_the_top_inside_a_container(void **state) {
    (void)state;
    sandbox_write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/pods/a\n3:cpuacct,cpu:/pods/a\nnonsense\n");
    sandbox_write("proc/self/mountinfo",
                  "31 30 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
                  "32 30 0:28 /pods/a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpuacct,cpu\n"
                  "33 30 0:29 /pods/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    sandbox_write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n");
    sandbox_write("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "1000\n");
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    assert_true(isinf(cgroup_cores(".")));
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
    sandbox_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
    assert_true(cgroup_cores(".") == 3 && cgroup_bytes(".") == 1048576);
}

static void a_group_inside_a_container_has_its_own_quota(void **state) {
    (void)state;
    sandbox_write("proc/self/cgroup", "3:cpu,cpuacct:/pods/a/job\n");
    sandbox_write("proc/self/mountinfo",
                  "32 30 0:28 /pods/a /cgroup/cpu,cpuacct ro - cgroup none rw,cpu,cpuacct\n");
    sandbox_write("cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
    sandbox_write("cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_true(cgroup_cores(".") == 4);
    sandbox_write("cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
    sandbox_write("cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    assert_true(cgroup_cores(".") == 0.5);
}

static void the_two_versions_may_share_out_the_controllers(void **state) {
    (void)state;
    sandbox_write("proc/self/cgroup", "4:memory:/old\n0::/new\n");
    sandbox_write("proc/self/mountinfo", "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
                                         "33 30 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
    sandbox_write("sys/fs/cgroup/unified/new/cpu.max", "200000 100000\n");
    sandbox_write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "8192\n");
    assert_true(cgroup_cores(".") == 2 && cgroup_bytes(".") == 8192);
}

static void cores_follow_the_affinity_mask(void **state) {
    (void)state;
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    double pinned = core_limit();
    sched_setaffinity(0, sizeof all, &all);
    assert_true(pinned == fmin(1, cgroup_cores("")));
    assert_true(core_limit() == fmin(CPU_COUNT(&all), cgroup_cores("")));
}

static void memory_is_at_most_the_physical(void **state) {
    (void)state;
    assert_in_range(memory_limit(), 1 << 20, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(no_cgroup_is_no_limit),
        SANDBOXED(version_2_takes_the_tightest_ancestor),
        SANDBOXED(version_1_is_read_at_the_top_inside_a_container),
        SANDBOXED(a_group_inside_a_container_has_its_own_quota),
        SANDBOXED(the_two_versions_may_share_out_the_controllers),
        cmocka_unit_test(cores_follow_the_affinity_mask),
        cmocka_unit_test(memory_is_at_most_the_physical),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
