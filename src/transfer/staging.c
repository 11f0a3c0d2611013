#include "transfer/staging.h"

#include "core/block/block.h"
#include "core/copy/copy_queue.h"
#include "core/pool/accounting.h"
#include "core/pool/recycle.h"
#include "os/clock.h"
#include "pipeline/pipeline.h"

/* With less than this left of the pool's staging, an upload waits for its copies. Otherwise many
 * small ones behind a blocked stream could take it all from other streams. */
#define MIN_SPARE_STAGING (8 * PIN_MIB)
/* A ring has at least this many chunks if it can, so that the two steps overlap. */
#define MIN_CHUNKS_PER_RING 8
/* A ring that a job passes through more than once is never smaller than this. */
#define MIN_RING (4 * PIN_KIB)
/* Pieces in flight beyond this are left to a later piece's marker. */
#define MAX_MARKERS 32

bool pin_next_staged_part(const pin_staged_ranges *list, const pin_staged_range **next, size_t at,
                          size_t end, pin_staged_range *part) {
    if (list->count == 0) {
        return false;
    }
    const pin_staged_range *range = *next;
    if (range == NULL) {
        range = list->ranges;
        for (size_t count = list->count; count > 0;) {
            size_t half = count / 2;
            bool is_before = range[half].at + range[half].bytes <= at;
            range += is_before ? half + 1 : 0;
            count = is_before ? count - half - 1 : half;
        }
    }
    if (range == list->ranges + list->count || range->at >= end) {
        return false;
    }
    size_t skipped = pin_sub_sat(at, range->at);
    *part =
        (pin_staged_range){range->device + skipped, range->host + skipped,
                           pin_min(range->bytes, end - range->at) - skipped, range->at + skipped};
    *next = range + 1;
    return true;
}

/* ---- The ring ---- */

typedef struct ring {
    pin_span *block;
    size_t bytes;
    size_t chunk_bytes;
} ring;

/* A larger ring would make this transfer, or the pool's other users, wait at the limit. */
static size_t room_in_pool(pin_pool *pool) {
    pin_mutex_lock(&pool->lock);
    size_t limit = pool->budget.limit;
    size_t taken = pin_pool_used_bytes_locked(pool) + pool->budget.adopted;
    pin_mutex_unlock(&pool->lock);
    return pin_min(limit / 4, pin_sub_sat(limit, taken) / 2);
}

static size_t min_ring(const pin_staging_request *request) {
    return pin_max(request->alignment, MIN_RING);
}

/* The largest ring within `room` that is a whole number of chunks. */
static ring size_ring(const pin_staging_request *request, size_t room) {
    size_t whole = pin_round_up(request->device.bytes, request->alignment);
    room = pin_max(pin_min(room, request->ring_bytes), min_ring(request));
    if (whole <= room) {
        return (ring){.bytes = whole, .chunk_bytes = request->chunk_bytes};
    }
    size_t chunk = pin_clamp(room / MIN_CHUNKS_PER_RING, request->alignment, request->chunk_bytes);
    chunk = (size_t)1 << pin_log2(chunk);
    /* Few different sizes, so that the next transfer finds this block in the cache. */
    size_t step = pin_max((size_t)1 << pin_log2(room) >> 1, chunk);
    return (ring){.bytes = pin_round_down(room, step), .chunk_bytes = chunk};
}

/* The most that a new ring may take: three quarters of the staging if none is in use, then half of
 * what is spare, and in the last quarter an ever smaller part of that. So later transfers get
 * smaller rings, but over a hundred get one. Halving all the way would serve only fifteen. */
static size_t share_of_staging(size_t taken, size_t min_bytes) {
    size_t spare = PIN_MAX_STAGING_BYTES - taken;
    size_t share = taken == 0 ? spare / 4 * 3
                              : pin_min(spare / 2, spare * spare / (PIN_MAX_STAGING_BYTES / 2));
    return pin_max(share, pin_min(min_bytes, spare));
}

static pin_status claim_staging(const pin_staging_request *request, ring *out) {
    pin_pool *pool = request->pool;
    size_t pool_room = room_in_pool(pool);
    size_t wanted = size_ring(request, pool_room).bytes;
    pin_backoff backoff = {0};
    for (bool collected = false;;) {
        size_t taken = pool->staging_bytes;
        size_t share = share_of_staging(taken, min_ring(request));
        if (share >= wanted || (collected && share >= min_ring(request))) {
            *out = size_ring(request, pin_min(pool_room, share));
            if (atomic_compare_exchange_weak(&pool->staging_bytes, &taken, taken + out->bytes)) {
                return PIN_OK;
            }
            continue;
        }
        if (!collected) {
            pin_mutex_lock(&pool->lock);
            backoff = pin_backoff_start(pool->options.wait);
            pin_mutex_unlock(&pool->lock);
        } else if (!pin_backoff_pause(&backoff)) {
            return PIN_FAIL(PIN_ERR_OUT_OF_MEMORY,
                            "other transfers kept all %s of the pool's staging for longer than "
                            "`wait`: find what their streams wait for",
                            pin_readable_bytes(PIN_MAX_STAGING_BYTES).text);
        }
        pin_pool_collect(pool, PIN_POLL_EXACT);
        collected = true;
    }
}

static pin_status allocate_ring(const pin_staging_request *request, ring *out) {
    pin_pool *pool = request->pool;
    PIN_TRY(claim_staging(request, out));
    pin_status status = PIN_OK;
    while ((status = pin_block_allocate(pool, out->bytes, request->alignment, PIN_OWNER_CALLER,
                                        &out->block)) == PIN_ERR_OUT_OF_MEMORY &&
           out->bytes > min_ring(request)) {
        ring smaller = size_ring(request, out->bytes / 8);
        pool->staging_bytes -= out->bytes - smaller.bytes;
        *out = smaller;
    }
    pin_span *tracked = NULL;
    if (status == PIN_OK &&
        (status = pin_submission_add(request->submission, out->block->base, &tracked)) != PIN_OK) {
        pin_block_release(out->block, PIN_OWNER_CALLER);
    }
    if (status != PIN_OK) {
        pool->staging_bytes -= out->bytes;
        return status;
    }
    /* The submission's reference outlasts our ownership, so the block ends in pin_pool_recycle().
     */
    out->block->staging_bytes = (uint32_t)out->bytes;
    return PIN_OK;
}

/* ---- The pipeline's two steps ---- */

typedef struct piece {
    pin_fence_record *marker;
    size_t end;
} piece;

typedef struct staging {
    const pin_staging_request *request;
    ring ring;
    bool waits;
    pin_copy_queue queue;
    size_t sent;
    size_t copied;
    /* The marked pieces in flight, oldest first, in a circular buffer. */
    piece pieces[MAX_MARKERS];
    size_t oldest_piece;
    size_t piece_count;
} staging;

static char *slot_at(const staging *state, size_t at) {
    return state->ring.block->base + at % state->ring.bytes;
}

static size_t process_chunk(void *context, size_t at, size_t bytes) {
    const staging *state = context;
    return state->request->process(state->request->context, slot_at(state, at), at, bytes);
}

static pin_status mark_piece(staging *state) {
    pin_fences *fences = &state->request->pool->fences;
    pin_fence_record *marker = NULL;
    PIN_TRY(pin_marker_record(fences, &state->request->submission->scope, &marker));
    bool is_full = state->piece_count == MAX_MARKERS;
    state->piece_count += !is_full;
    piece *newest = &state->pieces[(state->oldest_piece + state->piece_count - 1) % MAX_MARKERS];
    pin_marker_release(fences, is_full ? newest->marker : NULL);
    *newest = (piece){marker, state->sent};
    return PIN_OK;
}

static pin_status send_piece(void *context, size_t at, size_t bytes) {
    staging *state = context;
    const pin_staging_request *request = state->request;
    const pin_staged_range *next = NULL;
    for (pin_staged_range part;
         pin_next_staged_part(&request->device, &next, at, at + bytes, &part);) {
        char *slot = slot_at(state, part.at);
        PIN_TRY(pin_copy_queue_add(&state->queue, request->direction == PIN_TO_DEVICE
                                                      ? (pin_copy){part.device, slot, part.bytes}
                                                      : (pin_copy){slot, part.device, part.bytes}));
    }
    PIN_TRY(pin_copy_queue_flush(&state->queue));
    state->sent = at + bytes;
    if (request->device.count == 0) {
        state->copied = state->sent;
        return PIN_OK;
    }
    /* An upload that does not wait needs to know only of pieces whose place it will fill again. */
    return state->waits || at + state->ring.bytes < request->device.bytes ? mark_piece(state)
                                                                          : PIN_OK;
}

static void drop_oldest_piece(staging *state) {
    pin_marker_release(&state->request->pool->fences, state->pieces[state->oldest_piece].marker);
    state->oldest_piece = (state->oldest_piece + 1) % MAX_MARKERS;
    state->piece_count--;
}

static pin_status poll_pieces(void *context, size_t *copied) {
    staging *state = context;
    for (bool finished = true; finished && state->piece_count > 0;) {
        const piece *oldest = &state->pieces[state->oldest_piece];
        PIN_TRY(pin_pool_poll_marker(state->request->pool, oldest->marker, &finished));
        if (finished) {
            state->copied = oldest->end;
            drop_oldest_piece(state);
        }
    }
    *copied = state->copied;
    return PIN_OK;
}

static pin_status wait_for_pieces(staging *state) {
    size_t copied = state->copied;
    for (pin_backoff backoff = pin_backoff_start(PIN_FOREVER); copied < state->sent;) {
        PIN_TRY(poll_pieces(state, &copied));
        if (copied < state->sent) {
            pin_backoff_pause(&backoff);
        }
    }
    /* The last marker also follows whatever the caller had queued before. */
    state->request->submission->used &= state->request->device.count == 0 || state->sent == 0;
    return PIN_OK;
}

pin_status pin_staging_run(const pin_staging_request *request, size_t *done) {
    PIN_ASSERT(request->device.bytes > 0 && !request->submission->scope.capturing);
    pin_pool *pool = request->pool;
    bool is_download = request->direction == PIN_TO_HOST;
    *done = 0;
    /* No initialiser, which would clear the queue's arrays for the smallest transfer. */
    staging state;
    state.request = request;
    state.sent = state.copied = state.oldest_piece = state.piece_count = 0;
    pin_status status = allocate_ring(request, &state.ring);
    if (status != PIN_OK) {
        return request->submission->used ? pin_submission_abandon(request->submission, status)
                                         : status;
    }
    if (request->on_ring != NULL) {
        request->on_ring(request->context, state.ring.bytes);
    }
    state.waits = request->waits || is_download ||
                  pool->staging_bytes > PIN_MAX_STAGING_BYTES - MIN_SPARE_STAGING;
    pin_copy_queue_start(&state.queue, request->submission, request->direction);
    state.queue.is_checked = true;

    pin_executor executor = pin_pool_executor(pool);
    executor.threads = pin_min(pin_min(executor.threads, request->threads),
                               pin_divide_up(state.ring.bytes, state.ring.chunk_bytes));
    pin_sender sender = {.send = send_piece, .poll = poll_pieces, .context = &state};
    pin_pipeline job = {.chunks = pin_equal_chunks(request->device.bytes, state.ring.chunk_bytes),
                        .window = state.ring.bytes < request->device.bytes ? state.ring.bytes
                                                                           : PIN_NO_WINDOW,
                        .is_download = is_download,
                        .executor = executor,
                        .process = process_chunk,
                        .context = &state,
                        .sender = &sender};
    status = pin_pipeline_run(&job, done);
    if (status == PIN_OK && state.waits) {
        status = wait_for_pieces(&state);
    }
    if (status != PIN_OK) {
        status = pin_submission_abandon(request->submission, status);
        /* If the stream could be waited for, all that was sent has arrived. */
        *done = request->submission->used ? pin_min(*done, state.copied) : *done;
    }
    while (state.piece_count > 0) {
        drop_oldest_piece(&state);
    }
    /* Not pin_free(), which with free=sync would wait for the whole device. */
    pin_block_release(state.ring.block, PIN_OWNER_CALLER);
    return status;
}
