/* A memory barrier that one thread runs on behalf of all, so that the others need none. */
#ifndef PIN_OS_BARRIER_H
#define PIN_OS_BARRIER_H

#include <stdbool.h>

/* False before Linux 4.14, and in some sandboxes. The first call may take milliseconds. */
bool pin_barrier_enable(void);

/* When this returns true, every thread of the process has passed a full barrier. */
bool pin_barrier_all_threads(void);

#endif
