#include "ring/space.h"

#include <stdlib.h>

typedef struct gap {
    size_t start;
    size_t end;
} gap;

static int by_sequence(const void *left, const void *right) {
    const pin_claim *a = left;
    const pin_claim *b = right;
    return (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

static int by_place(const void *left, const void *right) {
    const pin_claim *a = left;
    const pin_claim *b = right;
    return (a->at > b->at) - (a->at < b->at);
}

uint64_t pin_oldest_missing(pin_claims *claims, uint64_t next) {
    qsort(claims->entries, claims->count, sizeof *claims->entries, by_sequence);
    for (size_t i = 0; i < claims->count; i++) {
        next += claims->entries[i].sequence == next && !claims->entries[i].is_waiting;
    }
    return next;
}

/* Steps through the gaps between those claims from `least_sequence` on that have space. */
typedef struct walk {
    const pin_claims *claims;
    size_t ring_bytes;
    uint64_t least_sequence;
    size_t index;
    size_t at;
} walk;

static bool next_gap(walk *along, gap *found) {
    const pin_claims *claims = along->claims;
    for (; along->index < claims->count; along->index++) {
        const pin_claim *claim = &claims->entries[along->index];
        if (claim->bytes > 0 && claim->sequence >= along->least_sequence) {
            *found = (gap){along->at, pin_clamp(claim->at, along->at, along->ring_bytes)};
            along->at = pin_clamp(claim->at + claim->bytes, along->at, along->ring_bytes);
            along->index++;
            return true;
        }
    }
    *found = (gap){along->at, along->ring_bytes};
    return along->index++ == claims->count;
}

static bool leaves_room(gap kept, size_t needed, size_t at, size_t bytes) {
    return at + bytes <= kept.start || at >= kept.end || at - kept.start >= needed ||
           kept.end - (at + bytes) >= needed;
}

bool pin_find_space(pin_claims *claims, pin_ring_shape shape, uint64_t oldest_missing,
                    uint64_t sequence, size_t bytes, size_t *at) {
    qsort(claims->entries, claims->count, sizeof *claims->entries, by_place);
    size_t needed = pin_min(3 * shape.largest_batch, shape.bytes);
    gap kept = {0, 0};
    gap found;
    if (sequence > oldest_missing) {
        size_t wide_gaps = 0;
        for (walk ahead = {claims, shape.bytes, oldest_missing, 0, 0}; next_gap(&ahead, &found);) {
            if (found.end - found.start >= needed) {
                /* With two, one is left wherever the batch goes. */
                kept = ++wide_gaps == 1 ? found : (gap){0, 0};
            }
        }
        if (wide_gaps == 0) {
            return false;
        }
    }
    for (walk all = {claims, shape.bytes, 0, 0, 0}; next_gap(&all, &found);) {
        if (found.end - found.start >= bytes) {
            *at = leaves_room(kept, needed, found.start, bytes) ? found.start : found.end - bytes;
            if (leaves_room(kept, needed, *at, bytes)) {
                return true;
            }
        }
    }
    return false;
}
