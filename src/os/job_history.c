#include "os/job_history.h"

#include "base/bits.h"

/* A longer gap is a pause, such as a training step, which no worker polls through. */
#define PAUSE_TIME PIN_MILLISECOND

uint64_t pin_job_history_start(pin_job_history *history, uint64_t now) {
    uint64_t last_start = atomic_exchange(&history->last_start, now);
    uint64_t last_end = history->last_end;
    uint64_t gap = last_end > last_start ? pin_sub_sat(now, last_end) : 0;
    bool ends_pause = gap > PAUSE_TIME;
    if (atomic_exchange(&history->last_ended_pause, ends_pause)) {
        history->jobs_come_alone = ends_pause;
    }
    if (ends_pause) {
        return history->jobs_come_alone ? 0 : PIN_IDLE_SPIN_TIME;
    }
    /* Python leaves a few hundred microseconds between batches. Beside long jobs, polling through
     * them adds little CPU time. */
    bool is_cheap = 2 * gap < pin_sub_sat(last_end, last_start);
    return pin_max(is_cheap ? 2 * gap : 0, PIN_IDLE_SPIN_TIME);
}
