/* Decides from the gaps between recent jobs how long idle workers poll before they sleep. */
#ifndef PIN_OS_JOB_HISTORY_H
#define PIN_OS_JOB_HISTORY_H

#include "os/clock.h"

#include <stdatomic.h>

/* The usual time, because waking a worker takes longer than packing a small batch. */
#define PIN_IDLE_SPIN_TIME (100 * PIN_MICROSECOND)

/* All zero at first. Callers may race on it, since a wrong guess costs only time. */
typedef struct pin_job_history {
    _Atomic uint64_t last_start;
    _Atomic uint64_t last_end;
    atomic_bool last_ended_pause;
    atomic_bool jobs_come_alone; /* the latest job after a pause also had a pause after it */
} pin_job_history;

/* Returns how long to poll after this job, on the guess that the next gap is like the last. */
uint64_t pin_job_history_start(pin_job_history *history, uint64_t now);

static inline void pin_job_history_end(pin_job_history *history, uint64_t now) {
    atomic_store_explicit(&history->last_end, now, memory_order_relaxed);
}

#endif
