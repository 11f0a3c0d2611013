#include "pipeline/chunks.h"

#include "base/assert.h"
#include "os/workers.h"

/* Enough chunks that a late thread still finds work, but few enough that their setup is cheap. */
#define CHUNKS_PER_THREAD 4
#define MIN_CHUNK (16 * PIN_KIB)
#define MAX_CHUNK (128 * PIN_KIB)
#define GRAIN (4 * PIN_KIB)
/* Each thread's last large chunk becomes up to three small ones. */
#define MAX_LARGE_CHUNKS (PIN_MAX_CHUNKS - 3 * PIN_MAX_THREADS)

pin_chunks pin_chunks_of(size_t bytes, size_t threads) {
    PIN_ASSERT(threads >= 1 && threads <= PIN_MAX_THREADS);
    size_t wanted = threads == 1 ? MAX_CHUNK : bytes / (threads * CHUNKS_PER_THREAD);
    size_t large = pin_round_up(
        pin_max(pin_clamp(wanted, MIN_CHUNK, MAX_CHUNK), pin_divide_up(bytes, MAX_LARGE_CHUNKS)),
        GRAIN);
    size_t small = threads == 1 ? large : pin_round_down(large / 2, GRAIN);
    size_t large_count = pin_sub_sat(pin_divide_up(bytes, large), threads);
    size_t small_count = pin_divide_up(bytes - large_count * large, small);
    PIN_ASSERT(large_count + small_count <= PIN_MAX_CHUNKS);
    return (pin_chunks){bytes, large_count + small_count, large_count, large, small};
}

/* With less work, the caller finishes before a worker could join. */
#define MIN_PARALLEL_WORK (128 * PIN_KIB)
#define WORK_PER_THREAD (48 * PIN_KIB)
/* A sleeping worker starts late, so waking one takes more work to pay off. */
#define WORK_PER_SLEEPER (256 * PIN_KIB)

size_t pin_threads_for(size_t work, size_t awake) {
    return work < MIN_PARALLEL_WORK
               ? 1
               : pin_min(work / WORK_PER_THREAD, 1 + awake + pin_divide_up(work, WORK_PER_SLEEPER));
}
