#include "nested/gather.h"

void pin_source_init(pin_source *source, const pin_tensor *item, int32_t ndim,
                     size_t element_bytes) {
    source->data = item->data;
    source->run_bytes = element_bytes;
    source->ndim = 0;
    for (int32_t axis = ndim - 1; axis >= 0; axis--) {
        size_t extent = (size_t)item->shape[axis];
        int32_t inner = source->ndim - 1;
        if (extent == 1) {
            continue;
        }
        if (item->strides == NULL ||
            (inner < 0 && item->strides[axis] == (int64_t)source->run_bytes)) {
            source->run_bytes *= extent;
        } else if (inner >= 0 && (size_t)item->strides[axis] ==
                                     (size_t)source->strides[inner] * source->extents[inner]) {
            source->extents[inner] *= extent;
        } else {
            source->extents[source->ndim] = extent;
            source->strides[source->ndim++] = item->strides[axis];
        }
    }
}

static PIN_ALWAYS_INLINE void copy_runs(char *to, const char *from, int64_t stride, size_t count,
                                        size_t run_bytes) {
    for (size_t i = 0; i < count; i++) {
        memcpy(to + i * run_bytes, from + (int64_t)i * stride, run_bytes);
    }
}

/* The constant sizes turn each memcpy into one load and one store. */
static void copy_short_runs(char *to, const char *from, int64_t stride, size_t count,
                            size_t run_bytes) {
    switch (run_bytes) {
    case 1:
        copy_runs(to, from, stride, count, 1);
        break;
    case 2:
        copy_runs(to, from, stride, count, 2);
        break;
    case 3:
        copy_runs(to, from, stride, count, 3);
        break;
    case 4:
        copy_runs(to, from, stride, count, 4);
        break;
    case 8:
        copy_runs(to, from, stride, count, 8);
        break;
    case 16:
        copy_runs(to, from, stride, count, 16);
        break;
    default:
        copy_runs(to, from, stride, count, run_bytes);
    }
}

/* Writes up to `count` whole runs along the innermost axis, and returns how many. */
static size_t write_runs(pin_writer *writer, const pin_source *source, const char *from,
                         size_t count) {
    size_t run_bytes = source->run_bytes;
    int64_t stride = source->strides[0];
    if (run_bytes > PIN_WRITER_ROOM / 4) {
        pin_upcoming next = PIN_NOTHING_UPCOMING;
        if (count > 1) {
            next = (pin_upcoming){from + stride, pin_min(run_bytes, PIN_PREFETCH_DISTANCE)};
        }
        pin_write(writer, from, run_bytes, next);
        return 1;
    }
    if (count * run_bytes > PIN_WRITER_ROOM) {
        count = PIN_WRITER_ROOM / run_bytes;
    }
    copy_short_runs(pin_writer_room(writer), from, stride, count, run_bytes);
    pin_writer_commit(writer, count * run_bytes);
    return count;
}

/* A place among a source's runs. `offset` wraps, as it may step past the item's last run. */
typedef struct cursor {
    size_t index[PIN_MAX_NDIM];
    size_t offset;
} cursor;

static void seek(cursor *at, const pin_source *source, size_t run) {
    for (int32_t axis = 0; axis < source->ndim; axis++) {
        at->index[axis] = run % source->extents[axis];
        at->offset += at->index[axis] * (size_t)source->strides[axis];
        run /= source->extents[axis];
    }
}

/* `runs` reaches no further than the end of the innermost axis. */
static void advance(cursor *at, const pin_source *source, size_t runs) {
    for (int32_t axis = 0; axis < source->ndim; axis++, runs = 1) {
        at->index[axis] += runs;
        at->offset += runs * (size_t)source->strides[axis];
        if (at->index[axis] < source->extents[axis]) {
            return;
        }
        at->index[axis] = 0;
        at->offset -= source->extents[axis] * (size_t)source->strides[axis];
    }
}

static const char *address_of(const cursor *at, const pin_source *source) {
    return source->data + (ptrdiff_t)at->offset;
}

void pin_gather(pin_writer *writer, const pin_source *source, size_t start, size_t bytes) {
    if (source->ndim == 0) {
        pin_write(writer, source->data + start, bytes, PIN_NOTHING_UPCOMING);
        return;
    }
    size_t run_bytes = source->run_bytes;
    cursor at = {0};
    seek(&at, source, start / run_bytes);
    if (start % run_bytes != 0) {
        size_t head = pin_min(run_bytes - start % run_bytes, bytes);
        pin_write(writer, address_of(&at, source) + start % run_bytes, head, PIN_NOTHING_UPCOMING);
        advance(&at, source, 1);
        bytes -= head;
    }
    for (size_t runs = bytes / run_bytes; runs > 0;) {
        size_t written = write_runs(writer, source, address_of(&at, source),
                                    pin_min(runs, source->extents[0] - at.index[0]));
        advance(&at, source, written);
        runs -= written;
    }
    if (bytes % run_bytes != 0) {
        pin_write(writer, address_of(&at, source), bytes % run_bytes, PIN_NOTHING_UPCOMING);
    }
}
