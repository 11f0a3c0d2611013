/* Rounding requests. Small blocks come in steps of 64 bytes up to 512, then in eight steps a
 * doubling; large ones in steps of 4 KiB. */
#ifndef PIN_CORE_SIZE_CLASS_H
#define PIN_CORE_SIZE_CLASS_H

#include "base/bits.h"

#define PIN_MIN_ALIGNMENT ((size_t)64)
/* Blocks from this size are page-aligned, and belong to no class. */
#define PIN_LARGE_BLOCK (64 * PIN_KIB)
#define PIN_LARGE_STEP (4 * PIN_KIB)
#define PIN_CLASS_COUNT 63
/* Past any address space, yet far enough from SIZE_MAX that rounding cannot wrap. */
#define PIN_MAX_BLOCK ((size_t)1 << 60)

static inline unsigned pin_class_shift(size_t bytes) {
    return pin_log2((bytes - 1) | 512) - 3;
}

/* `bytes` is from 1 to PIN_MAX_BLOCK. */
static inline size_t pin_block_size(size_t bytes) {
    return pin_round_up(bytes, pin_min((size_t)1 << pin_class_shift(bytes), PIN_LARGE_STEP));
}

/* `size` is a pin_block_size() below PIN_LARGE_BLOCK. */
static inline size_t pin_class_of(size_t size) {
    unsigned shift = pin_class_shift(size);
    return (size_t)(shift - 6) * 8 + ((size - 1) >> shift);
}

#endif
