/* How much of the machine this process may use. A container's limits count, though the system calls that
 * report cores and memory do not know of them. */
#pragma once

#include <stddef.h>

/* The cores in the process's affinity mask, or its cgroup's quota rounded up, whichever is less. */
int core_limit(void);
/* The bytes of physical memory, or the cgroup's limit, whichever is less. */
size_t memory_limit(void);

/* Makes the calling thread, and the threads and processes that it starts, give way to the others. */
void lower_priority(void);

/* The limits of the cgroups alone, version 1 or 2, or infinity. /proc and /sys are looked for in `root`. */
double cgroup_cores(const char *root);
double cgroup_bytes(const char *root);
