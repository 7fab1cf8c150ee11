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
    sandbox_write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "1000\n");
    sandbox_write("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "1000\n");
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    assert_true(isinf(cgroup_cores(".")));
    sandbox_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
    sandbox_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
    assert_true(cgroup_cores(".") == 3 && cgroup_bytes(".") == 1048576);
}

static void cores_follow_the_affinity_mask(void **state) {
    (void)state;
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    int pinned = core_limit();
    sched_setaffinity(0, sizeof all, &all);
    assert_int_equal(pinned, 1);
    assert_in_range(core_limit(), 1, CPU_COUNT(&all));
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
        cmocka_unit_test(cores_follow_the_affinity_mask),
        cmocka_unit_test(memory_is_at_most_the_physical),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
