/* The cores that this process may use. */
#ifndef PIN_OS_MACHINE_H
#define PIN_OS_MACHINE_H

#include <sched.h>
#include <stddef.h>

/* The cores of the process as a whole, whatever the calling thread is bound to. */
void pin_process_cpus(cpu_set_t *cpus);

/* Those cores, within the cgroup's quota, shared among the ranks that a launcher put here. */
size_t pin_usable_cores(void);

#endif
