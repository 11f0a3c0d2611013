/* Times the ways of getting a workload's batches to the device, and checks what arrives. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "bench.h"
#include "sources.h"

enum {
    IN_FLIGHT = DEVICE_MARKS
};

/* One batch, described before the clock starts. */
typedef struct trial_batch {
    pin_field field;
    size_t bytes; /* offsets and values */
} trial_batch;

/* The buffers of one batch in flight. */
typedef struct trial_slot {
    char *device_memory;
    char *staging;     /* pinned, for the ways that do not use the pool */
    size_t offsets_at; /* where the latest batch's parts are in device_memory */
    size_t values_at;
} trial_slot;

typedef struct trial {
    const bench *run;
    const workload *load;
    sources *sources;
    pin_pool *pool;
    size_t capacity; /* of each slot's buffers */
    double mean_bytes;
    trial_slot slots[IN_FLIGHT];
    int64_t *shapes;      /* two entries for each of the workload's items */
    size_t max_batches;   /* in one round */
    trial_batch *batches; /* of the current round */
    pin_tensor *items;    /* of those batches */
    size_t next_batch;
} trial;

typedef struct way {
    const char *name;
    bool reads_items;
    bool sends_items; /* otherwise it sends the staging buffer as it is */
    /* Queues the batch's offsets and values, and records in the slot where they land. */
    bool (*send)(const trial *job, const trial_batch *batch, trial_slot *slot);
} way;

extern const way link_floor_way;
extern const way contended_link_way;
extern const way pinalloc_way;
extern const way memcpy_way;
extern const way per_item_way;

typedef enum pace {
    PACE_ALONE,    /* each batch from the call until it is on the device */
    PACE_SUSTAINED /* IN_FLIGHT batches at a time */
} pace;

/* False, with the reason reported, if the workload cannot run. Close the trial either way. */
bool trial_open(trial *job, const bench *run, const workload *load, sources *items);
void trial_close(trial *job);

/* Sets batches[position] to one of the workload's. With `with_data` false the sources stay where
 * they are, so the rotation skips no part of them. */
void trial_describe(trial *job, size_t position, size_t batch, bool with_data);

/* Whether batches[position] is in its slot on the device, to the byte. */
bool trial_arrived(const trial *job, const way *how, size_t position);

/* Seconds for a batch of the workload's mean size. */
figure trial_measure(trial *job, const way *how, pace speed);

#endif
