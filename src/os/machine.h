/* The cores that this process may use, and their cache. */
#ifndef PIN_OS_MACHINE_H
#define PIN_OS_MACHINE_H

#include <sched.h>
#include <stddef.h>

/* The main thread's CPU affinity. The calling thread's may be narrower. */
void pin_process_cpus(cpu_set_t *cpus);

/* How many cores this process should use: its affinity, capped by the cgroup's quota, and divided
 * among the ranks (processes of one job) that torchrun, MPI or Slurm started on this machine. */
size_t pin_usable_cores(void);

typedef struct pin_core_counts {
    size_t allowed; /* by the process's affinity */
    size_t cpuset;  /* the ranks share this and the quota */
    size_t quota;
} pin_core_counts;

/* The rule behind pin_usable_cores(). */
size_t pin_share_of_cores(pin_core_counts cores, size_t ranks);

/* The level 3 cache that one core can fill, of which a socket may have several; 0 if unknown. */
size_t pin_level3_cache_bytes(void);

#endif
