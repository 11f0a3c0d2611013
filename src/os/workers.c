#include "os/workers.h"

#include "base/assert.h"
#include "base/bits.h"
#include "os/clock.h"
#include "os/job_history.h"
#include "os/kernel_abi.h"
#include "os/thread.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How many jobs can have workers at once. Further callers run their jobs alone, as the cores are
 * busy by then. */
#define JOB_SLOTS 8
/* A wake costs the waker microseconds, so each thread wakes at most this many and those wake the
 * rest. */
#define WAKE_FAN_OUT 8

/* A job's `join_state` packs two numbers, so that one atomic operation reads or changes both. The
 * low half counts the workers that have joined. The high half is max_workers, the most that may
 * join; clearing it closes the job. */
#define MAX_WORKERS_SHIFT 16
#define JOINED_MASK ((1U << MAX_WORKERS_SHIFT) - 1)

struct pin_job {
    _Alignas(PIN_CACHE_LINE) atomic_uint join_state;
    atomic_bool taken; /* a caller owns this slot, and may write the members below */
    void (*run)(void *);
    void *argument;
    pin_job_history *history;
};

struct pin_workers {
    pin_job jobs[JOB_SLOTS];
    _Alignas(PIN_CACHE_LINE) pin_job_history history;
    _Alignas(PIN_CACHE_LINE) atomic_uint generation; /* the futex; changes with each job */
    atomic_bool stopping;
    _Atomic uint64_t spin_time; /* how long an idle worker polls before it sleeps */
    _Alignas(PIN_CACHE_LINE) atomic_int sleepers;
    atomic_int pending_wakes;
    atomic_size_t started;
    atomic_bool starting; /* one thread at a time adds to `threads` */
    atomic_bool unbound;
    cpu_set_t cpus;
    pthread_t threads[PIN_MAX_THREADS];
};

static void futex(atomic_uint *word, int operation, unsigned value) {
    syscall(SYS_futex, word, operation, value, NULL, NULL, 0);
}

static void wake_sleepers(pin_workers *workers) {
    if (atomic_load(&workers->pending_wakes) <= 0) {
        return;
    }
    int pending = atomic_fetch_sub(&workers->pending_wakes, WAKE_FAN_OUT);
    if (pending > 0) {
        futex(&workers->generation, FUTEX_WAKE_PRIVATE,
              (unsigned)pin_min((size_t)pending, WAKE_FAN_OUT));
    }
}

static bool has_room(unsigned join_state) {
    return (join_state & JOINED_MASK) < join_state >> MAX_WORKERS_SHIFT;
}

static bool join(pin_job *job) {
    if (!has_room(atomic_load_explicit(&job->join_state, memory_order_relaxed))) {
        return false;
    }
    /* Increment first, then check for room: pin_job_finish() waits for the count to reach 0, so the
     * job cannot end while we use it. */
    bool admitted = has_room(atomic_fetch_add(&job->join_state, 1));
    if (admitted) {
        PIN_ASSERT(atomic_load(&job->taken));
        job->run(job->argument);
        /* run() returns only when no work is left to claim, so close the job. */
        atomic_fetch_and(&job->join_state, JOINED_MASK);
    }
    PIN_ASSERT((atomic_load(&job->join_state) & JOINED_MASK) > 0);
    atomic_fetch_sub(&job->join_state, 1);
    return admitted;
}

/* Waits for a new job or a stop: polls until `idle_spin` expires, then sleeps. Returns whether it
 * slept. */
static bool wait_for_change(pin_workers *workers, unsigned generation,
                            const pin_backoff *idle_spin) {
    bool slept = false;
    while (atomic_load(&workers->generation) == generation) {
        if (!pin_backoff_pause(idle_spin)) {
            atomic_fetch_add(&workers->sleepers, 1);
            futex(&workers->generation, FUTEX_WAIT_PRIVATE, generation);
            atomic_fetch_sub(&workers->sleepers, 1);
            wake_sleepers(workers);
            slept = true;
        }
    }
    return slept;
}

static void *worker_main(void *argument) {
    pin_workers *workers = argument;
    pthread_setname_np(pthread_self(), "pinalloc");
    /* Set the affinity even without a NUMA node: we inherited our creator's, which may be a single
     * core. */
    if (sched_setaffinity(0, sizeof workers->cpus, &workers->cpus) != 0) {
        workers->unbound = true;
    }

    pin_backoff idle_spin = pin_backoff_start(workers->spin_time);
    for (;;) {
        unsigned generation = atomic_load(&workers->generation);
        if (atomic_load(&workers->stopping)) {
            return NULL;
        }
        bool worked = false;
        for (size_t slot = 0; slot < JOB_SLOTS; slot++) {
            worked |= join(&workers->jobs[slot]);
        }
        if (worked) {
            /* Let other threads have this core now. If we were preempted inside a job instead, its
             * caller would have to wait for us. */
            sched_yield();
            idle_spin = pin_backoff_start(workers->spin_time);
        }
        /* A worker woken too late for a short job polls again, to be in time for the next. */
        if (wait_for_change(workers, generation, &idle_spin)) {
            idle_spin = pin_backoff_start(workers->spin_time);
        }
    }
}

/* Failing to start a thread only makes jobs slower, and the next job tries again. */
static void start_threads(pin_workers *workers, size_t wanted) {
    if (atomic_exchange(&workers->starting, true)) {
        return;
    }
    size_t started = atomic_load(&workers->started);
    while (started < wanted &&
           pin_thread_start(&workers->threads[started], worker_main, workers) == 0) {
        atomic_store(&workers->started, ++started);
    }

    atomic_store(&workers->starting, false);
}

pin_workers *pin_workers_create(const cpu_set_t *cpus) {
    pin_workers *workers = aligned_alloc(_Alignof(pin_workers), sizeof *workers);
    if (workers != NULL) {
        memset(workers, 0, sizeof *workers);
        workers->cpus = *cpus;
    }
    return workers;
}

bool pin_workers_are_bound(const pin_workers *workers) {
    return !workers->unbound;
}

void pin_workers_destroy(pin_workers *workers) {
    if (workers == NULL) {
        return;
    }
    for (size_t slot = 0; slot < JOB_SLOTS; slot++) {
        PIN_ASSERT(!atomic_load(&workers->jobs[slot].taken));
    }
    atomic_store(&workers->stopping, true);
    atomic_fetch_add(&workers->generation, 1);
    futex(&workers->generation, FUTEX_WAKE_PRIVATE, INT_MAX);
    for (size_t i = 0; i < atomic_load(&workers->started); i++) {
        pthread_join(workers->threads[i], NULL);
    }
    free(workers);
}

static pin_job *take_slot(pin_workers *workers) {
    for (size_t slot = 0; slot < JOB_SLOTS; slot++) {
        if (!atomic_exchange(&workers->jobs[slot].taken, true)) {
            return &workers->jobs[slot];
        }
    }
    return NULL;
}

size_t pin_executor_awake(pin_executor executor) {
    const pin_workers *workers = executor.workers;
    return workers != NULL ? pin_sub_sat(workers->started, (size_t)workers->sleepers) : 0;
}

pin_job *pin_job_start(pin_executor executor, size_t threads, void (*run)(void *), void *argument) {
    size_t max_workers = pin_sub_sat(pin_min(threads, executor.threads), 1);
    pin_workers *workers = executor.workers;
    pin_job *job = max_workers > 0 ? take_slot(workers) : NULL;
    if (job == NULL) {
        return NULL;
    }
    PIN_ASSERT(max_workers < PIN_MAX_THREADS);
    /* The previous job in this slot is closed, though a late worker may still be counted. */
    PIN_ASSERT(atomic_load(&job->join_state) >> MAX_WORKERS_SHIFT == 0);
    job->run = run;
    job->argument = argument;
    job->history = &workers->history;
    workers->spin_time = pin_job_history_start(job->history, pin_now());
    atomic_fetch_or(&job->join_state, (unsigned)max_workers << MAX_WORKERS_SHIFT);
    atomic_fetch_add(&workers->generation, 1);

    int sleepers = atomic_load(&workers->sleepers);
    size_t started = atomic_load(&workers->started);
    /* If another job is running (slot 0 is taken), assume it occupies the awake workers. */
    size_t awake = job == workers->jobs ? pin_sub_sat(started, (size_t)sleepers) : 0;
    if (sleepers > 0 && awake < max_workers) {
        atomic_store(&workers->pending_wakes, (int)pin_min(max_workers - awake, (size_t)sleepers));
        wake_sleepers(workers);
    }
    if (started < max_workers) {
        start_threads(workers, max_workers);
    }
    return job;
}

void pin_job_finish(pin_job *job) {
    if (job == NULL) {
        return;
    }
    PIN_ASSERT(atomic_load(&job->taken));
    if ((atomic_fetch_and(&job->join_state, JOINED_MASK) & JOINED_MASK) != 0) {
        pin_backoff backoff = pin_backoff_start(PIN_FOREVER);
        while (atomic_load(&job->join_state) != 0) {
            pin_backoff_pause(&backoff);
        }
    }
    pin_job_history_end(job->history, pin_now());
    atomic_store_explicit(&job->taken, false, memory_order_release);
}

void pin_job_run(pin_executor executor, size_t threads, void (*run)(void *), void *argument) {
    pin_job *job = pin_job_start(executor, threads, run, argument);
    run(argument);
    pin_job_finish(job);
}
