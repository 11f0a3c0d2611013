/* Seeing inside: tags, snapshots and the leak check. */
#ifndef PINALLOC_INSPECT_H
#define PINALLOC_INSPECT_H

#include <pinalloc/pool.h>
#include <pinalloc/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names what the calling thread allocates or registers from now on, in any pool; NULL or "" names
 * nothing. The text is copied, and kept for the life of the process. Does not wait.
 * PIN_ERR_INVALID: it is longer than 255 bytes. PIN_ERR_OVERFLOW: 65,535 different tags exist. */
PIN_API pin_status pin_set_tag(const char *tag);

/* Describes the pool's options, statistics, segments and blocks as JSON, which the caller frees
 * with free(). Other threads' misses wait while the blocks are listed. Does not wait itself, and
 * fails only as every function may. */
PIN_API pin_status pin_pool_snapshot(pin_pool *pool, char **json);

typedef struct pin_leak_check pin_leak_check;

typedef struct pin_leaks {
    size_t struct_size;
    uint64_t blocks; /* that appeared, and are still live, registered or in a graph */
    uint64_t bytes;  /* that were asked for them */
    /* How far free device memory fell, on the GPUs that had a pool at the beginning. Anything on
     * those GPUs moves it, other processes too. */
    int64_t device_bytes;
    char *report; /* all that as text, by size and tag; the caller frees it with free() */
} pin_leaks;

#define PIN_LEAKS_INIT                                                                             \
    { sizeof(pin_leaks), 0, 0, 0, NULL }

/* Notes which blocks exist, in every pool of the process. Checks may nest and overlap. The caller
 * ends each with pin_leak_check_end(). Asks the driver for free device memory, but does not wait
 * for copies. Fails only as every function may. */
PIN_API pin_status pin_leak_check_begin(pin_leak_check **out);

/* Fills `out` (PIN_LEAKS_INIT) and ends the check, even if it fails. A leak is no failure. If a
 * graph holds a new block, it waits a moment for the graph to end. */
PIN_API pin_status pin_leak_check_end(pin_leak_check *check, pin_leaks *out);

#ifdef __cplusplus
}
#endif

#endif
