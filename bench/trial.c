#include "trial.h"

#include "random.h"

#include <stdio.h>
#include <stdlib.h>

/* A figure is made of rounds: describe some batches, time them back to back, check the last. */
#define ROUND_SECONDS 0.04
#define FIGURE_SECONDS 0.25
#define MAX_ROUND_ITEMS ((size_t)1 << 20)

enum {
    /* Fewer would let filling and draining the pipeline weigh on a sustained figure. */
    MIN_SUSTAINED_BATCHES = 3 * IN_FLIGHT,
    MAX_ROUND_BATCHES = 256,
    MAX_ROUNDS = 15
};

void trial_describe(trial *job, size_t position, size_t batch, bool with_data) {
    const workload *load = job->load;
    size_t first = batch * load->batch_items;
    pin_tensor *items = job->items + position * load->batch_items;
    size_t total = workload_offsets_bytes(load);
    for (size_t i = 0; i < load->batch_items; i++) {
        size_t bytes = workload_item_bytes(load, first + i);
        items[i] = (pin_tensor){.data = with_data ? sources_take(job->sources, bytes) : NULL,
                                .shape = &job->shapes[2 * (first + i)]};
        total += bytes;
    }
    pin_field field = PIN_FIELD_INIT;
    field.dtype = (int32_t)load->dtype;
    field.ndim = load->row_elements > 1 ? 2 : 1;
    field.items = items;
    field.count = load->batch_items;
    job->batches[position] = (trial_batch){.field = field, .bytes = total};
}

static bool plan_batches(trial *job) {
    const workload *load = job->load;
    job->max_batches =
        clamped(MAX_ROUND_ITEMS / load->batch_items, MIN_SUSTAINED_BATCHES, MAX_ROUND_BATCHES);
    job->shapes = bench_calloc(load->rows.count, 2 * sizeof *job->shapes);
    job->batches = bench_calloc(job->max_batches, sizeof *job->batches);
    job->items = bench_calloc(job->max_batches * load->batch_items, sizeof *job->items);
    if (!job->shapes || !job->batches || !job->items) {
        return false;
    }
    for (size_t i = 0; i < load->rows.count; i++) {
        job->shapes[2 * i] = load->rows.values[i];
        job->shapes[2 * i + 1] = (int64_t)load->row_elements;
    }
    for (size_t batch = 0; batch < workload_batches(load); batch++) {
        trial_describe(job, 0, batch, false);
        size_t packed = 0;
        if (!PIN_CALL_OK(pin_nested_size(&job->batches[0].field, 1, &packed))) {
            return false;
        }
        job->capacity = larger(job->capacity, larger(packed, job->batches[0].bytes));
    }
    job->mean_bytes = workload_mean_batch_bytes(load);
    return true;
}

bool trial_open(trial *job, const bench *run, const workload *load, sources *items) {
    *job = (trial){.run = run, .load = load, .sources = items};
    if (!plan_batches(job)) {
        return false;
    }
    size_t arena_bytes = sources_bytes_needed(run, load);
    size_t slots_bytes = IN_FLIGHT * job->capacity;
    /* The staging buffers, and about twice as much for the pool's batches in flight. */
    if (!bench_has_room(run, load->name, arena_bytes + 3 * slots_bytes, slots_bytes) ||
        !sources_reserve(items, arena_bytes)) {
        return false;
    }
    job->pool = bench_open_pool(run);
    bool ok = job->pool != NULL;
    uint64_t seed = 4;
    for (size_t i = 0; ok && i < IN_FLIGHT; i++) {
        void *staging = NULL;
        job->slots[i].device_memory = run->device->allocate(job->capacity);
        ok = job->slots[i].device_memory &&
             PIN_CALL_OK(pin_alloc(job->pool, job->capacity, &staging));
        if (ok) {
            job->slots[i].staging = staging;
            random_fill(&seed, staging, job->capacity);
        }
    }
    return ok;
}

void trial_close(trial *job) {
    /* The staging buffers are not fenced, and a failed round may have left copies queued. */
    job->run->device->wait();
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        PIN_CALL_OK(pin_free(job->slots[i].staging));
        job->run->device->release(job->slots[i].device_memory);
    }
    bench_close_pool(job->pool);
    free(job->items);
    free(job->batches);
    free(job->shapes);
}

bool trial_arrived(const trial *job, const way *how, size_t position) {
    const trial_batch *batch = &job->batches[position];
    const trial_slot *slot = &job->slots[position % IN_FLIGHT];
    char what[96];
    snprintf(what, sizeof what, "%s, %s", job->load->name, how->name);
    readback result = readback_of(job->run, what, slot->device_memory, job->capacity);
    if (!how->sends_items) {
        return readback_matches(&result, 0, slot->staging, batch->bytes);
    }
    const pin_tensor *items = batch->field.items;
    int64_t rows = 0;
    bool ok = readback_matches(&result, slot->offsets_at, &rows, sizeof rows);
    for (size_t i = 0; ok && i < batch->field.count; i++) {
        rows += items[i].shape[0];
        ok =
            readback_matches(&result, slot->offsets_at + (i + 1) * sizeof rows, &rows, sizeof rows);
    }
    size_t row_bytes = job->load->row_elements * job->load->element_bytes;
    size_t offset = slot->values_at;
    for (size_t i = 0; ok && i < batch->field.count; i++) {
        size_t bytes = (size_t)items[i].shape[0] * row_bytes;
        ok = bytes == 0 || readback_matches(&result, offset, items[i].data, bytes);
        offset += bytes;
    }
    return ok;
}

typedef struct sample_list {
    double seconds[MAX_ROUNDS * MAX_ROUND_BATCHES];
    size_t count;
} sample_list;

/* Real batches differ in size, so each time is scaled to a batch of the mean size. */
static void add_sample(sample_list *samples, const trial *job, double seconds, size_t bytes) {
    samples->seconds[samples->count++] = seconds * job->mean_bytes / (double)bytes;
}

static bool time_alone(trial *job, const way *how, size_t count, sample_list *samples) {
    for (size_t i = 0; i < count; i++) {
        double start = seconds_now();
        if (!how->send(job, &job->batches[i], &job->slots[i % IN_FLIGHT]) ||
            !job->run->device->wait()) {
            return false;
        }
        add_sample(samples, job, seconds_now() - start, job->batches[i].bytes);
    }
    return true;
}

static bool time_sustained(trial *job, const way *how, size_t count, sample_list *samples) {
    const device *target = job->run->device;
    size_t bytes = 0;
    double start = seconds_now();
    for (size_t i = 0; i < count; i++) {
        size_t slot = i % IN_FLIGHT;
        if (!target->wait_for_mark(slot) || !how->send(job, &job->batches[i], &job->slots[slot]) ||
            !target->set_mark(slot)) {
            return false;
        }
        bytes += job->batches[i].bytes;
    }
    bool ok = target->wait();
    add_sample(samples, job, seconds_now() - start, bytes);
    return ok;
}

static bool run_round(trial *job, const way *how, pace speed, size_t count, sample_list *samples) {
    const device *target = job->run->device;
    size_t slots_used = smaller(count, IN_FLIGHT);
    for (size_t i = 0; i < count; i++) {
        trial_describe(job, i, job->next_batch++ % workload_batches(job->load), how->reads_items);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < slots_used; i++) {
        ok = target->fill(job->slots[i].device_memory, POISON, job->capacity);
    }
    ok = ok && target->wait() &&
         (speed == PACE_ALONE ? time_alone : time_sustained)(job, how, count, samples);
    for (size_t i = count - slots_used; ok && i < count; i++) {
        ok = trial_arrived(job, how, i);
    }
    return ok;
}

/* Batches that last about ROUND_SECONDS, going by the latest sample. */
static size_t round_size(const trial *job, pace speed, const sample_list *samples) {
    if (job->run->options->quick) {
        return IN_FLIGHT + 1;
    }
    double fitting = ROUND_SECONDS / (samples->seconds[samples->count - 1] + 1e-9);
    return clamped((size_t)fitting, speed == PACE_ALONE ? 1 : MIN_SUSTAINED_BATCHES,
                   job->max_batches);
}

figure trial_measure(trial *job, const way *how, pace speed) {
    report_progress("%s: %s", job->load->name, how->name);
    bool quick = job->run->options->quick;
    size_t min_rounds = job->run->device->is_gpu && !quick ? 5 : 3;
    sample_list samples = {.count = 0};

    /* The first round only warms up. It shows the pool every batch, so that it has done pinning. */
    size_t warm_up = (how == &pinalloc_way || how == &contended_link_way) && !quick
                         ? workload_batches(job->load)
                         : 1;
    warm_up = clamped(warm_up, speed == PACE_ALONE ? 1 : IN_FLIGHT + 1, job->max_batches);
    bool ok = run_round(job, how, speed, warm_up, &samples);
    size_t warm_up_samples = samples.count;
    job->next_batch = 0;
    double deadline = seconds_now() + (quick ? 0 : FIGURE_SECONDS);
    for (size_t round = 1; ok && round < MAX_ROUNDS; round++) {
        ok = run_round(job, how, speed, round_size(job, speed, &samples), &samples);
        if (round >= min_rounds && seconds_now() > deadline) {
            break;
        }
    }
    if (!ok) {
        return (figure){0};
    }
    return figure_of_samples(samples.seconds + warm_up_samples, samples.count - warm_up_samples);
}
