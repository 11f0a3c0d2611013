/* A measurement is made of rounds: describe some batches, time them, check the last ones. */
#include "batches/timing.h"

#include "batches/verify.h"

#define ROUND_SECONDS 0.04
#define METRIC_SECONDS 0.25

enum {
    MAX_ROUNDS = 15,
    IDLE_ROUND_BATCHES = 5
};

typedef struct timing {
    fixture *job;
    const method *how;
    timing_mode mode;
    bool counts_cpu;
    double waiting_cpu; /* the caller's, inside the driver's waits, which spin */
    double seconds[MAX_ROUNDS * MAX_ROUND_BATCHES];
    size_t count;
    double cpu_seconds[MAX_ROUNDS];
    size_t rounds;
} timing;

/* Real batches differ in size, so each time is scaled to a batch of the mean size. */
static double scaled(const timing *timer, double seconds, size_t bytes) {
    return seconds * timer->job->mean_bytes / (double)bytes;
}

/* Waits for the event, or for the whole stream if `event` is IN_FLIGHT. */
static bool wait_for(timing *timer, size_t event) {
    const device *target = timer->job->run->device;
    double start = timer->counts_cpu ? thread_cpu_seconds_now() : 0;
    bool ok = event < IN_FLIGHT ? target->wait_for_event(event) : target->wait();
    timer->waiting_cpu += timer->counts_cpu ? thread_cpu_seconds_now() - start : 0;
    return ok;
}

static bool time_alone(timing *timer, size_t count) {
    fixture *job = timer->job;
    for (size_t i = 0; i < count; i++) {
        if (timer->mode == TIME_AFTER_IDLE) {
            sleep_between_steps(job->run);
        }
        double start = seconds_now();
        if (!timer->how->send(job, &job->batches[i], &job->slots[i % IN_FLIGHT]) ||
            !wait_for(timer, IN_FLIGHT)) {
            return false;
        }
        timer->seconds[timer->count++] =
            scaled(timer, seconds_now() - start, job->batches[i].bytes);
    }
    return true;
}

static bool time_sustained(timing *timer, size_t count, size_t bytes) {
    fixture *job = timer->job;
    double start = seconds_now();
    for (size_t i = 0; i < count; i++) {
        size_t slot = i % IN_FLIGHT;
        if (!wait_for(timer, slot) || !timer->how->send(job, &job->batches[i], &job->slots[slot]) ||
            !job->run->device->record_event(slot)) {
            return false;
        }
    }
    bool ok = wait_for(timer, IN_FLIGHT);
    timer->seconds[timer->count++] = scaled(timer, seconds_now() - start, bytes);
    return ok;
}

static double settled_cpu_seconds(const timing *timer) {
    return timer->counts_cpu ? settled_cpu_seconds_now() - timer->waiting_cpu : 0;
}

static bool run_round(timing *timer, size_t count) {
    fixture *job = timer->job;
    const device *target = job->run->device;
    size_t slots_used = smaller(count, IN_FLIGHT);
    size_t bytes = fixture_describe_round(job, count, timer->how->reads_items);
    bool ok = true;
    for (size_t i = 0; ok && i < slots_used; i++) {
        ok = target->fill(job->slots[i].device_memory, POISON, job->capacity);
    }
    ok = ok && target->wait();
    double cpu_start = settled_cpu_seconds(timer);
    ok = ok && (timer->mode == TIME_SUSTAINED ? time_sustained(timer, count, bytes)
                                              : time_alone(timer, count));
    timer->cpu_seconds[timer->rounds++] =
        scaled(timer, settled_cpu_seconds(timer) - cpu_start, bytes);
    /* Batches in flight together can overwrite one another, so each of them is checked. */
    size_t checked = timer->mode == TIME_SUSTAINED ? slots_used : 1;
    for (size_t i = count - checked; ok && i < count; i++) {
        ok = verify_batch(job, timer->how, &job->batches[i], &job->slots[i % IN_FLIGHT]);
    }
    return ok;
}

/* The number of batches that take about ROUND_SECONDS, judging by the latest sample. */
static size_t round_size(const timing *timer) {
    if (timer->job->run->options->quick) {
        return IN_FLIGHT + 1;
    }
    if (timer->mode == TIME_AFTER_IDLE) {
        return IDLE_ROUND_BATCHES;
    }
    double fitting = ROUND_SECONDS / (timer->seconds[timer->count - 1] + 1e-9);
    return clamped((size_t)fitting, timer->mode == TIME_ALONE ? 1 : MIN_SUSTAINED_BATCHES,
                   timer->job->max_batches);
}

/* Sends every batch once, so that the pool has finished growing before timing starts. */
static bool warm_up(timing *timer) {
    const fixture *job = timer->job;
    timing_mode mode = timer->mode;
    size_t count =
        timer->how->uses_pool && !job->run->options->quick ? workload_batches(job->load) : 1;
    timer->mode = mode == TIME_AFTER_IDLE ? TIME_ALONE : mode;
    bool ok = run_round(
        timer, clamped(count, mode == TIME_SUSTAINED ? IN_FLIGHT + 1 : 1, job->max_batches));
    timer->mode = mode;
    return ok;
}

static batch_cost measure(timing *timer) {
    fixture *job = timer->job;
    report_progress("%s: %s", job->load->name, timer->how->name);
    bool quick = job->run->options->quick;
    size_t min_rounds = job->run->device->is_gpu && !quick ? 5 : 3;
    bool ok = warm_up(timer);
    size_t warm_up_samples = timer->count;
    job->next_batch = 0;
    double deadline = seconds_now() + (quick ? 0 : METRIC_SECONDS);
    while (ok && timer->rounds < MAX_ROUNDS &&
           (timer->rounds <= min_rounds || seconds_now() < deadline)) {
        ok = run_round(timer, round_size(timer));
    }
    if (!ok) {
        return (batch_cost){.seconds = {0}};
    }
    return (batch_cost){
        metric_of_samples(timer->seconds + warm_up_samples, timer->count - warm_up_samples),
        metric_of_samples(timer->cpu_seconds + 1, timer->rounds - 1)};
}

metric time_batches(fixture *job, const method *how, timing_mode mode) {
    return measure(&(timing){.job = job, .how = how, .mode = mode}).seconds;
}

batch_cost time_batches_with_cpu(fixture *job, const method *how, timing_mode mode) {
    return measure(&(timing){.job = job, .how = how, .mode = mode, .counts_cpu = true});
}

metric batch_gbps(const fixture *job, metric seconds) {
    return metric_ratio(metric_exact(job->mean_bytes / 1e9), seconds);
}

metric batch_cpu_per_gb(const fixture *job, batch_cost cost) {
    return metric_scaled(cost.cpu_seconds, 1e9 / job->mean_bytes);
}
