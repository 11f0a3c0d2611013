#include "file/routes.h"

#include "backend/storage.h"
#include "core/copy/extents.h"
#include "core/pool/pool_state.h"
#include "file/buffers.h"
#include "file/io.h"
#include "pipeline/pipeline.h"
#include "transfer/staging.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#define MIN_CHUNK (256 * PIN_KIB)
/* Writes to the page cache take the file's lock in turn, and the threads that wait for it spin. */
#define MAX_BUFFERED_WRITERS 2

/* Chunks for a job with no second step: a share for each thread, of at most `max_work`. */
static pin_pipeline plan_without_link(const pin_file_job *job, size_t threads, size_t max_work) {
    size_t chunk = pin_file_job_chunk(job, pin_clamp(job->work / threads, MIN_CHUNK, max_work));
    pin_pipeline pipeline = {.chunks = pin_equal_chunks(job->bytes, chunk),
                             .window = PIN_NO_WINDOW,
                             .executor = pin_pool_executor(job->request->file->pool)};
    pipeline.executor.threads = pin_min(threads, pipeline.chunks.count);
    return pipeline;
}

/* ---- In place ---- */

#define MAX_IN_PLACE_CHUNK (2 * PIN_MIB)

static size_t move_chunk(void *io, size_t at, size_t bytes) {
    return pin_io_move(io, NULL, at, bytes);
}

static pin_status move_in_place(pin_io *io, size_t threads, size_t *done) {
    pin_pipeline pipeline = plan_without_link(io->job, threads, MAX_IN_PLACE_CHUNK);
    pipeline.process = move_chunk;
    pipeline.context = io;
    return pin_pipeline_run(&pipeline, done);
}

/* ---- Staged ---- */

/* Reads from the page cache need a chunk in flight for each thread, and more behind those. */
#define RING_BYTES (48 * PIN_MIB)
#define MAX_STAGED_CHUNK PIN_MIB

static size_t move_slot(void *io, char *slot, size_t at, size_t bytes) {
    return pin_io_move(io, slot, at, bytes);
}

/* Gathers the job's device memory, with neighbours joined. Null `ranges` only counts. */
static size_t list_device_ranges(const pin_file_job *job, pin_staged_range *ranges) {
    size_t count = 0;
    for (const pin_part *part = job->parts; part < job->parts + job->count; part++) {
        if (!part->on_device) {
            continue;
        }
        bool joins = count > 0 && pin_part_follows_in_memory(part - 1, part) &&
                     part[-1].at + part[-1].bytes == part->at;
        count += !joins;
        if (ranges != NULL && joins) {
            ranges[count - 1].bytes += part->bytes;
        } else if (ranges != NULL) {
            ranges[count - 1] =
                (pin_staged_range){part->memory, part->memory, part->bytes, part->at};
        }
    }
    return count;
}

static pin_status stage(pin_io *io, pin_staged_ranges device, size_t threads, size_t *done) {
    const pin_file_job *job = io->job;
    pin_pool *pool = job->request->file->pool;
    pin_submission submission;
    PIN_TRY(pin_submission_open(&submission, &pool->backend, job->request->stream));
    /* The link waits for the oldest chunk, so small ones suit the page cache, and large a disk. */
    size_t largest = job->direct || job->request->writing ? MAX_STAGED_CHUNK : MIN_CHUNK;
    size_t chunk_work = pin_clamp(job->work / threads / 3, MIN_CHUNK, largest);
    pin_staging_request staging = {.pool = pool,
                                   .submission = &submission,
                                   .direction = job->request->writing ? PIN_TO_HOST : PIN_TO_DEVICE,
                                   .device = device,
                                   .ring_bytes = pin_min(RING_BYTES, 8 * threads * largest),
                                   .chunk_bytes = pin_file_job_chunk(job, chunk_work),
                                   .alignment = pin_io_alignment(),
                                   .threads = threads,
                                   .waits = true,
                                   .process = move_slot,
                                   .context = io};
    return pin_submission_end(&submission, pin_staging_run(&staging, done));
}

static pin_status move_staged(pin_io *io, size_t threads, size_t *done) {
    size_t count = list_device_ranges(io->job, NULL);
    pin_staged_range one = {0};
    pin_staged_range *ranges = count <= 1 ? &one : malloc(count * sizeof *ranges);
    if (ranges == NULL) {
        return PIN_FAIL_MALLOC("a list of ranges");
    }
    list_device_ranges(io->job, ranges);
    pin_staged_ranges device = {.ranges = ranges, .count = count, .bytes = io->job->bytes};
    pin_status status = stage(io, device, threads, done);
    if (ranges != &one) {
        free(ranges);
    }
    return status;
}

bool pin_needs_staging(const pin_part *parts, size_t count, bool direct) {
    for (const pin_part *part = parts; part < parts + count; part++) {
        uintptr_t bits = (uintptr_t)part->memory | part->bytes | part->offset;
        if (part->on_device || (direct && bits % pin_io_alignment() != 0)) {
            return true;
        }
    }
    return false;
}

void pin_move_with_system_calls(pin_file_request *request, pin_part *parts, size_t count,
                                bool direct) {
    count = pin_parts_before(parts, count, request->failure->position);
    if (count == 0) {
        return;
    }
    pin_file_job job =
        pin_file_job_lay_out(request, parts, count, direct, pin_io_call_cost(direct));
    size_t threads = pin_pool_executor(request->file->pool).threads;
    if (request->writing && !direct) {
        threads = pin_min(threads, MAX_BUFFERED_WRITERS);
    }
    size_t done = 0;
    pin_io io;
    pin_status status = pin_io_start(&io, &job, threads);
    if (status == PIN_OK) {
        status = pin_needs_staging(parts, count, direct) ? move_staged(&io, threads, &done)
                                                         : move_in_place(&io, threads, &done);
        request->result.direct_bytes += pin_min(io.direct_bytes, done);
        pin_io_end(&io);
    }
    pin_file_job_fail(&job, done, status);
}

/* ---- Through cuFile ---- */

/* The most that cuFile moves in one request by default. */
#define MAX_CUFILE_CHUNK (16 * PIN_MIB)

typedef struct cufile_job {
    pin_file_job job;
    /* A stream of the caller's context, by which workers enter that. NULL without workers. */
    pin_stream stream;
    /* cuFile writes a part of a page through the page cache, which must not overlap a direct write.
     * Such a call holds this lock alone. A part can be cut anywhere, so each call is judged. */
    pthread_rwlock_t partial_page_lock;
} cufile_job;

static pin_status move_step(cufile_job *work, const pin_storage_request *step, size_t *moved) {
    bool is_partial = step->writing && (step->offset | step->bytes) % pin_io_alignment() != 0;
    (is_partial ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&work->partial_page_lock);
    pin_status status = pin_storage_move(work->job.request->file->cufile, step, moved);
    pthread_rwlock_unlock(&work->partial_page_lock);
    return status;
}

static pin_status call_cufile(cufile_job *work, pin_part part, size_t *moved) {
    const pin_file_request *request = work->job.request;
    pin_storage_request step = {.writing = request->writing,
                                .base = part.memory,
                                .bytes = part.bytes,
                                .offset = part.offset};
    /* cuFile checks a range against one allocation, so stop at a reservation's end. */
    pin_extent extent;
    PIN_TRY(request->file->pool->backend.ops->extent_at(step.base, &extent));
    if (pin_extent_is_on_device(extent)) {
        step.bytes = pin_min(step.bytes, pin_extent_bytes_from(extent, step.base));
    }
    /* cuFile knows a registered buffer only by its base, and refuses to go past its end. */
    pin_file_buffer *buffer = pin_file_buffer_ref(step.base);
    if (buffer != NULL) {
        step.at = (size_t)(step.base - buffer->range.base);
        step.base = buffer->range.base;
        step.bytes = pin_min(step.bytes, buffer->range.size - step.at);
    }
    pin_status status = move_step(work, &step, moved);
    pin_file_buffer_unref(buffer);
    return status == PIN_OK && *moved == 0 ? pin_io_fail(request->writing ? ENOSPC : 0) : status;
}

/* Returns where it stopped. */
static size_t move_parts(cufile_job *work, size_t at, size_t end) {
    const pin_file_job *job = &work->job;
    for (pin_part cut; pin_file_job_cut(job, pin_file_job_find(job, at), at, end, &cut);) {
        size_t moved = 0;
        pin_status status = call_cufile(work, cut, &moved);
        at = cut.at + moved;
        if (status != PIN_OK) {
            pin_file_job_fail(job, at, status);
            return at;
        }
    }
    return end;
}

static size_t move_cufile_chunk(void *context, size_t at, size_t bytes) {
    cufile_job *work = context;
    const pin_backend *backend = &work->job.request->file->pool->backend;
    pin_stream_scope scope;
    pin_status status = backend->ops->enter(backend, work->stream, &scope);
    if (status != PIN_OK) {
        pin_file_job_fail(&work->job, at, status);
        return 0;
    }
    size_t end = move_parts(work, at, at + bytes);
    backend->ops->leave(&scope);
    return end - at;
}

void pin_move_through_cufile(pin_file_request *request, const pin_stream_scope *scope,
                             pin_part *parts, size_t count) {
    count = pin_parts_before(parts, count, request->failure->position);
    if (count == 0) {
        return;
    }
    pin_pool *pool = request->file->pool;
    cufile_job work = {pin_file_job_lay_out(request, parts, count, true, 0), NULL,
                       PTHREAD_RWLOCK_INITIALIZER};
    /* Every part is a call, even where the file has no gap. */
    work.job.work += (count - 1) * MIN_CHUNK;
    size_t threads = pin_pool_executor(pool).threads;
    pin_pipeline pipeline = plan_without_link(&work.job, threads, MAX_CUFILE_CHUNK);
    pipeline.process = move_cufile_chunk;
    pipeline.context = &work;
    size_t done = 0;
    pin_status status = PIN_OK;
    if (pipeline.executor.threads == 1) {
        done = move_parts(&work, 0, work.job.bytes);
    } else if ((status = pool->backend.ops->stream_create(scope->context, &work.stream)) ==
               PIN_OK) {
        status = pin_pipeline_run(&pipeline, &done);
        pool->backend.ops->stream_destroy(scope->context, work.stream);
    }
    pin_file_job_fail(&work.job, done, status);
    if (request->file->fds.direct >= 0) {
        request->result.direct_bytes += pin_file_job_bytes_before(&work.job, done);
    }
}
