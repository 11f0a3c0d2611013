#include "os/machine.h"

#include "base/bits.h"
#include "os/cgroup.h"
#include "os/textfile.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t online_cores(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (size_t)count : 1;
}

void pin_process_cpus(cpu_set_t *cpus) {
    if (sched_getaffinity(getpid(), sizeof *cpus, cpus) != 0) {
        memset(cpus, 0xff, sizeof *cpus);
    }
}

static size_t local_ranks(void) {
    static const char *const names[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"};
    for (size_t i = 0; i < PIN_COUNT_OF(names); i++) {
        const char *text = getenv(names[i]);
        long ranks = text != NULL ? strtol(text, NULL, 10) : 0;
        if (ranks > 0) {
            return (size_t)ranks;
        }
    }
    return 1;
}

size_t pin_share_of_cores(pin_core_counts cores, size_t ranks) {
    /* If the launcher has bound each rank to its own part of the cpuset, do not divide that again.
     */
    bool bound = cores.allowed <= cores.cpuset / ranks;
    return pin_max(pin_min(bound ? cores.allowed : cores.allowed / ranks, cores.quota / ranks), 1);
}

size_t pin_usable_cores(void) {
    cpu_set_t cpus;
    pin_process_cpus(&cpus);
    size_t ranks = local_ranks();
    size_t online = online_cores();
    pin_core_counts cores = {.allowed = pin_min((size_t)CPU_COUNT(&cpus), online),
                             .cpuset =
                                 ranks > 1 ? pin_min(pin_cgroup_cpuset_size(""), online) : online,
                             .quota = pin_cgroup_core_limit("")};
    return pin_share_of_cores(cores, ranks);
}

size_t pin_level3_cache_bytes(void) {
    uint64_t kib = 0;
    return pin_read_number("/sys/devices/system/cpu/cpu0/cache/index3", "size", &kib)
               ? (size_t)kib * PIN_KIB
               : 0;
}
