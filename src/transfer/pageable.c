#include "transfer/pageable.h"

#include "core/pool/pool_state.h"
#include "os/background.h"
#include "os/mutex.h"
#include "pipeline/pipeline.h"
#include "simd/line_copy.h"

#include <string.h>

/* With non-temporal stores, a larger ring makes an upload no faster. */
#define UPLOAD_RING (16 * PIN_MIB)
/* The device is slow on lines that a core still caches. A ring larger than the cores' own caches
 * doubles the speed of a download, where the CPU cannot demote lines, and of a cached upload. */
#define LARGE_RING (48 * PIN_MIB)
#define MIN_CACHED_RING (32 * PIN_MIB)
/* Up to this size, waking workers takes longer than they would save. */
#define MAX_BYTES_WITHOUT_WAKING (512 * PIN_KIB)
/* Up to these sizes the driver's own staging of one range is quicker than ours. */
#define MAX_DRIVER_UPLOAD (32 * PIN_KIB)
#define MAX_DRIVER_DOWNLOAD (512 * PIN_KIB)
/* Up to this size, a download writes through the CPU's cache, where its reader will find it. */
#define MAX_CACHED_DOWNLOAD (4 * PIN_MIB)

typedef struct copy_job {
    const pin_pageable_request *request;
    pin_line_copy *copy_lines;
    /* The first integer that does not fit. A download's is gone from the ring by the job's end. */
    pin_mutex misfit_lock;
    const pin_range_cast *misfit_cast; /* NULL if there is none */
    size_t misfit_element;
    char misfit_value[sizeof(uint64_t)];
} copy_job;

static void note_misfit(copy_job *job, const pin_range_cast *cast, size_t element,
                        const char *value) {
    pin_mutex_lock(&job->misfit_lock);
    if (job->misfit_cast == NULL || cast < job->misfit_cast ||
        (cast == job->misfit_cast && element < job->misfit_element)) {
        job->misfit_cast = cast;
        job->misfit_element = element;
        memcpy(job->misfit_value, value, cast->conversion.from_bytes);
    }
    pin_mutex_unlock(&job->misfit_lock);
}

static pin_status fail_misfit(const copy_job *job) {
    const pin_range_cast *cast = job->misfit_cast;
    return PIN_FAIL(PIN_ERR_OVERFLOW, "copy %zu, element %zu: %s", cast->copy_index,
                    job->misfit_element,
                    pin_describe_misfit(&cast->conversion, job->misfit_value).text);
}

/* Moves a part of the staged range `index` to or from `other`, and adds the source's bytes to
 * `*moved`. False if an integer does not fit. */
static bool move_part(copy_job *job, size_t index, pin_staged_range part, char *other,
                      size_t *moved) {
    const pin_pageable_request *request = job->request;
    bool is_upload = request->direction == PIN_TO_DEVICE;
    if (request->casts == NULL || request->casts[index].conversion.from == 0) {
        pin_copy_bytes(is_upload ? other : part.host, is_upload ? part.host : other, part.bytes,
                       job->copy_lines);
        *moved += part.bytes;
        return true;
    }
    const pin_staged_range *range = &request->staged.ranges[index];
    const pin_conversion *conversion = &request->casts[index].conversion;
    /* Ranges and chunks start on cache lines, so a part is whole elements. */
    size_t device_unit = is_upload ? conversion->to_bytes : conversion->from_bytes;
    size_t host_unit = is_upload ? conversion->from_bytes : conversion->to_bytes;
    size_t first = (part.at - range->at) / device_unit;
    size_t count = part.bytes / device_unit;
    char *host = range->host + first * host_unit;
    const char *from = is_upload ? host : other;
    size_t done =
        pin_convert_lines(conversion, is_upload ? other : host, from, count, job->copy_lines);
    *moved += done * conversion->from_bytes;
    if (done < count) {
        note_misfit(job, &request->casts[index], first + done,
                    from + done * conversion->from_bytes);
    }
    return done == count;
}

/* With a null `slot`, copies straight to or from the "device" of the `host` backend. */
static size_t copy_chunk(void *context, char *slot, size_t at, size_t bytes) {
    copy_job *job = context;
    const pin_pageable_request *request = job->request;
    pin_progress *progress = request->progress;
    if (progress != NULL && (progress->cancelled || pin_is_exiting())) {
        return 0;
    }
    size_t moved = 0;
    size_t done = bytes;
    const pin_staged_range *next = NULL;
    for (pin_staged_range part;
         pin_next_staged_part(&request->staged, &next, at, at + bytes, &part);) {
        char *other = slot != NULL ? slot + (part.at - at) : part.device;
        if (!move_part(job, (size_t)(next - request->staged.ranges) - 1, part, other, &moved)) {
            done = part.at - at;
            break;
        }
    }
    if (slot != NULL && request->direction == PIN_TO_HOST) {
        pin_demote_lines(slot, bytes);
    }
    pin_line_copy_fence();
    if (progress != NULL) {
        atomic_fetch_add_explicit(&progress->bytes, moved, memory_order_relaxed);
    }
    return done;
}

static size_t copy_chunk_on_host(void *context, size_t at, size_t bytes) {
    return copy_chunk(context, NULL, at, bytes);
}

pin_status pin_fail_cancelled(void) {
    return PIN_FAIL(PIN_ERR_CANCELLED,
                    "the transfer was stopped by %s, and its destinations are incomplete",
                    pin_is_exiting() ? "the process's exit" : "pin_ticket_cancel()");
}

/* PIN_ERR_UNSUPPORTED, with nothing queued, unless the request is one small range that the driver
 * takes. */
static pin_status leave_to_driver(const pin_pageable_request *request, pin_submission *submission) {
    const pin_backend *backend = submission->backend;
    const pin_staged_range *range = request->staged.ranges;
    if (request->staged.count > 1 || request->progress != NULL || request->casts != NULL ||
        request->staged.is_partly_pinned) {
        return PIN_ERR_UNSUPPORTED;
    }
    pin_status status = PIN_ERR_UNSUPPORTED;
    if (request->direction == PIN_TO_HOST && range->bytes <= MAX_DRIVER_DOWNLOAD) {
        status =
            pin_submission_copy(submission, PIN_TO_HOST, range->host, range->device, range->bytes);
        /* The driver refuses a range that ends in pinned memory. */
        status = status == PIN_ERR_INVALID ? PIN_ERR_UNSUPPORTED : status;
        if (status == PIN_OK) {
            status = backend->ops->wait_for_stream(&submission->scope);
        }
    } else if (request->direction == PIN_TO_DEVICE && range->bytes <= MAX_DRIVER_UPLOAD &&
               !request->waits) {
        status = backend->ops->upload_now(backend, &submission->scope, range->device, range->host,
                                          range->bytes);
    }
    return status == PIN_OK || status == PIN_ERR_UNSUPPORTED
               ? status
               : pin_submission_abandon(submission, status);
}

/* The larger of the job's two sides, which is what its threads have to get through. */
static size_t work_of(const pin_pageable_request *request) {
    size_t host_bytes = 0;
    for (size_t i = 0; request->casts != NULL && i < request->staged.count; i++) {
        host_bytes += request->casts[i].host_bytes;
    }
    return pin_max(host_bytes, request->staged.bytes);
}

/* The link slows while cores write to memory, but not while they write to a ring that stays in the
 * level 3 cache. That takes a long job and enough threads to keep the ring full, so that a line has
 * left its core by the time it is sent, but so few that their own caches cannot hold the ring. */
static bool suits_cached_upload(const pin_pageable_request *request, size_t threads) {
    return request->direction == PIN_TO_DEVICE && request->casts == NULL &&
           request->staged.bytes >= 128 * PIN_MIB && threads >= 12 && threads <= 24 &&
           request->pool->level3_cache_bytes >= 256 * PIN_MIB;
}

static void cache_if_large(void *context, size_t ring_bytes) {
    if (ring_bytes >= MIN_CACHED_RING) {
        ((copy_job *)context)->copy_lines = pin_copy_lines_cached;
    }
}

pin_status pin_move_pageable(const pin_pageable_request *request, pin_submission *submission) {
    size_t bytes = request->staged.bytes;
    bool has_link = submission->backend->ops->kind != PIN_BACKEND_HOST;
    pin_status status = has_link ? leave_to_driver(request, submission) : PIN_ERR_UNSUPPORTED;
    if (status != PIN_ERR_UNSUPPORTED) {
        return status;
    }
    size_t work = work_of(request);
    copy_job job = {.request = request,
                    .copy_lines = pin_line_copy_for_link(bytes),
                    .misfit_lock = PIN_MUTEX_INIT};
    if ((request->direction == PIN_TO_HOST || !has_link) && work <= MAX_CACHED_DOWNLOAD) {
        job.copy_lines = pin_copy_lines_cached;
    }
    pin_executor executor = pin_pool_executor(request->pool);
    size_t awake = pin_executor_awake(executor);
    executor.threads = awake == 0 && work <= MAX_BYTES_WITHOUT_WAKING
                           ? 1
                           : pin_min(executor.threads, pin_threads_for(work, awake));
    size_t done = 0;
    if (has_link) {
        pin_chunks chunks = pin_chunks_of(pin_min(bytes, UPLOAD_RING), executor.threads);
        bool is_cached = suits_cached_upload(request, executor.threads);
        pin_staging_request staging = {
            .pool = request->pool,
            .submission = submission,
            .direction = request->direction,
            .device = request->staged,
            .ring_bytes = request->direction == PIN_TO_HOST || is_cached ? LARGE_RING : UPLOAD_RING,
            .chunk_bytes = (size_t)1 << pin_log2(chunks.large_bytes),
            .alignment = PIN_CACHE_LINE,
            .threads = executor.threads,
            .waits = request->waits,
            .process = copy_chunk,
            .on_ring = is_cached ? cache_if_large : NULL,
            .context = &job};
        PIN_TRY(pin_staging_run(&staging, &done));
    } else {
        pin_pipeline pipeline = {.chunks = pin_chunks_of(bytes, executor.threads),
                                 .window = PIN_NO_WINDOW,
                                 .executor = executor,
                                 .process = copy_chunk_on_host,
                                 .context = &job};
        PIN_TRY(pin_pipeline_run(&pipeline, &done));
    }
    if (job.misfit_cast != NULL) {
        status = fail_misfit(&job);
        return submission->used ? pin_submission_abandon(submission, status) : status;
    }
    return done == bytes ? PIN_OK : pin_fail_cancelled();
}
