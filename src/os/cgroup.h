/* Limits that this process's cgroups (v1 or v2) and their ancestors set. `root` is put before
 * /proc and /sys: "" for the real ones. */
#ifndef PIN_OS_CGROUP_H
#define PIN_OS_CGROUP_H

#include <stdint.h>

#define PIN_NO_LIMIT UINT64_MAX

uint64_t pin_cgroup_memory_limit(const char *root);

/* The CPU quota in cores, rounded up. */
uint64_t pin_cgroup_core_limit(const char *root);

#endif
