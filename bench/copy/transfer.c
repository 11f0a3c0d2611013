/* `transfer` and `transfer-idle`: one copy and the wait for it, by the driver from pageable memory,
 * staged by the library from the same memory, and from pinned memory. */
#include "copy/commands.h"

#include "batches/timing.h"
#include "context/readback.h"
#include "harness/random.h"

#include <stdlib.h>

#define SMALLEST (4 * KIB)
#define BYTES_PER_METRIC (128 * MIB)
/* From this size, staging is held to the link's speed. */
#define LARGE (64 * MIB)

/* Each size and method downloads from a different offset in the device buffer, so that what arrives
 * always differs from what the host held. Clearing the host buffer instead would bring it into the
 * cache. */
#define SHIFT_STEP (4 * KIB)
#define SHIFT_ROOM (16 * SHIFT_STEP)

enum {
    MIN_COPIES = 5,
    IDLE_COPIES = 15,
    MAX_COPIES = 101
};

typedef enum copy_method {
    PAGEABLE,
    STAGED,
    PINNED
} copy_method;

typedef struct host_buffer {
    char *start;
    size_t cursor; /* advances with every copy, so that no copy finds its bytes in the cache */
} host_buffer;

typedef struct transfer {
    const bench *run;
    pin_pool *pool;
    bool after_idle;
    size_t capacity;
    char *device_memory; /* capacity + SHIFT_ROOM bytes */
    host_buffer pinned;
    host_buffer pageable;
} transfer;

static bool copy_and_wait(const transfer *job, copy_method how, bool upload, char *memory,
                          char *host, size_t bytes) {
    const device *target = job->run->device;
    pin_stream stream = target->stream();
    switch (how) {
    case PAGEABLE:
        return (upload ? target->upload(memory, host, bytes)
                       : target->download(host, memory, bytes)) &&
               target->wait();
    case STAGED:
        return upload ? PIN_CALL_OK(pin_upload(job->pool, &(pin_copy){memory, host, bytes}, 1,
                                               stream, NULL)) &&
                            target->wait()
                      : PIN_CALL_OK(pin_download(job->pool, &(pin_copy){host, memory, bytes}, 1,
                                                 stream, NULL));
    default:
        return PIN_CALL_OK(upload ? pin_copy_to_device(memory, host, bytes, stream)
                                  : pin_copy_to_host(host, memory, bytes, stream)) &&
               target->wait();
    }
}

typedef struct copy_cost {
    metric gbps;
    metric cpu_per_gb; /* seconds of all threads, with the wait, which the driver's copy hides */
} copy_cost;

static copy_cost measure(transfer *job, copy_method how, bool upload, size_t bytes, size_t shift) {
    host_buffer *buffer = how == PINNED ? &job->pinned : &job->pageable;
    const device *target = job->run->device;
    size_t copies = clamped(BYTES_PER_METRIC / bytes, MIN_COPIES, MAX_COPIES);
    if (job->after_idle) {
        copies = job->run->options->quick ? 1 : IDLE_COPIES;
    }
    size_t span = smaller(copies * bytes, job->capacity);
    if (buffer->cursor + span > job->capacity) {
        buffer->cursor = 0;
    }
    char *host = buffer->start + buffer->cursor;
    char *memory = job->device_memory + buffer->cursor + (upload ? 0 : shift + how * KIB);
    buffer->cursor += span;
    if (upload && !(target->fill(memory, POISON, span) && target->wait())) {
        return (copy_cost){.gbps = {0}};
    }

    double rates[MAX_COPIES];
    double cpu_start = settled_cpu_seconds_now();
    for (size_t i = 0; i < copies; i++) {
        size_t offset = i * bytes % span;
        if (job->after_idle) {
            sleep_seconds(IDLE_SECONDS);
        }
        double start = seconds_now();
        if (!copy_and_wait(job, how, upload, memory + offset, host + offset, bytes)) {
            return (copy_cost){.gbps = {0}};
        }
        rates[i] = (double)bytes / (seconds_now() - start) / 1e9;
    }
    double cpu_per_gb = (settled_cpu_seconds_now() - cpu_start) * 1e9 / (double)(copies * bytes);
    readback result = readback_of(job->run, upload ? "an upload" : "a download", memory, span);
    return readback_matches(&result, 0, host, span)
               ? (copy_cost){metric_of_samples(rates, copies), metric_exact(cpu_per_gb)}
               : (copy_cost){.gbps = {0}};
}

static void report_direction(transfer *job, bool upload) {
    static const char *const keys[2][2] = {{"transfer.to_host", "transfer.to_device"},
                                           {"transfer_idle.to_host", "transfer_idle.to_device"}};
    bool is_gpu = job->run->device->is_gpu;
    const column columns[] = {{"pageable_gbps", "pageable GB/s"},
                              {"staged_gbps", "staged GB/s"},
                              {"pinned_gbps", "pinned GB/s"},
                              {is_gpu ? "staged_speedup" : NULL, "staged gain"},
                              {"speedup", "pinned gain"},
                              {"staged_share", "staged share"},
                              {"pageable_cpu_per_gb", "pageable CPU s/GB"},
                              {"staged_cpu_per_gb", "staged CPU s/GB"},
                              {NULL, NULL}};
    report_table(keys[job->after_idle][upload], columns,
                 "transfer %s: one copy and the wait for it%s%s", upload ? "to device" : "to host",
                 job->after_idle ? ", after 20 ms idle" : "",
                 is_gpu ? "" : " (memcpy, on the host backend)");
    size_t shift = SHIFT_STEP;
    size_t largest = job->after_idle ? smaller(LARGE, job->capacity) : job->capacity;
    for (size_t bytes = SMALLEST; bytes <= largest; bytes *= 4, shift += SHIFT_STEP) {
        size_text label = format_size(bytes);
        report_progress("transfer %s", label.text);
        metric pinned = measure(job, PINNED, upload, bytes, shift).gbps;
        copy_cost pageable = measure(job, PAGEABLE, upload, bytes, shift);
        copy_cost staged = measure(job, STAGED, upload, bytes, shift);
        bool is_large = bytes >= LARGE && !job->after_idle;
        metric gain = metric_ratio(staged.gbps, pageable.gbps);
        metric share = metric_ratio(staged.gbps, pinned);
        report_row(label.text, (metric[]){pageable.gbps, staged.gbps, pinned,
                                          metric_at_least(gain, is_large ? 4 : 0.9),
                                          metric_ratio(pinned, pageable.gbps),
                                          metric_at_least(share, is_large ? 0.75 : 0),
                                          pageable.cpu_per_gb, staged.cpu_per_gb});
    }
}

static void report_transfers(const bench *run, bool after_idle) {
    /* Without a GPU every copy is a memcpy, whose rate has settled long before 1 GiB. */
    size_t largest = run->device->is_gpu ? GIB : 256 * MIB;
    transfer job = {
        .run = run, .capacity = run->options->quick ? MIB : largest, .after_idle = after_idle};
    while (job.capacity > MIB &&
           !bench_has_room(run, "the largest transfer", 2 * job.capacity, job.capacity)) {
        job.capacity /= 4;
    }
    report_progress("transfer: preparing buffers");
    pin_pool *pool = job.pool = bench_open_pool(run);
    void *pinned = NULL;
    job.device_memory = run->device->allocate(job.capacity + SHIFT_ROOM);
    job.pageable.start = bench_calloc(job.capacity, 1);
    if (pool && job.device_memory && job.pageable.start &&
        run->device->fill(job.device_memory + job.capacity, POISON, SHIFT_ROOM) &&
        PIN_CALL_OK(pin_alloc(pool, job.capacity, &pinned))) {
        job.pinned.start = pinned;
        uint64_t seed = 2;
        random_fill(&seed, job.pinned.start, job.capacity);
        random_fill(&seed, job.pageable.start, job.capacity);
        /* The uploads leave the device full of random bytes for the downloads. */
        report_direction(&job, true);
        report_direction(&job, false);
    }
    PIN_CALL_OK(pin_free(pinned));
    bench_close_pool(pool);
    run->device->release(job.device_memory);
    free(job.pageable.start);
}

void run_transfer(const bench *run) {
    report_transfers(run, false);
}

void run_transfer_idle(const bench *run) {
    report_transfers(run, true);
}
