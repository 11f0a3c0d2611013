/* membarrier(2): one thread forces a memory barrier on all the others, so that their fast paths
 * need no barrier instruction. */
#ifndef PIN_OS_BARRIER_H
#define PIN_OS_BARRIER_H

#include <stdbool.h>

/* False before Linux 4.14 and in some sandboxes. */
bool pin_barrier_is_available(void);

/* When this returns true, every thread of the process has passed a full barrier. The first call
 * registers the process, which takes 10 to 20 ms, and which most programs never need. */
bool pin_barrier_all_threads(void);

#endif
