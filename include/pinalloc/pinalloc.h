/* libpinalloc: page-locked host memory, and ragged batches on their way to the GPU.
 *
 * Rules for every function:
 * - It may be called from any thread.
 * - One that fails returns a pin_status, sets the message of pin_last_error(), leaves its output
 *   pointers null and the pool usable. The library never prints, exits or aborts.
 * - A null output or handle that its comment does not allow is PIN_ERR_INVALID. If
 *   malloc fails, the call gives PIN_ERR_OUT_OF_MEMORY.
 * - Unless its comment says otherwise, it keeps no pointer that it was given. "Does not wait" means
 *   for the device, memory or another process; it may still take a lock for a moment.
 * - A null pool is the process's default pool. The first use makes it, and so blocks and fails as
 *   pin_pool_create() does.
 * - In a forked child, on what it inherited, queries and frees work and the rest is PIN_ERR_FORKED.
 * - It ruins no CUDA graph capture, and leaves the thread's current device and pending CUDA error.
 * - A struct that begins with struct_size must be set up with its _INIT macro, so that it can grow
 *   in later releases. */
#ifndef PINALLOC_PINALLOC_H
#define PINALLOC_PINALLOC_H

#include <pinalloc/block.h>
#include <pinalloc/copy.h>
#include <pinalloc/file.h>
#include <pinalloc/group.h>
#include <pinalloc/inspect.h>
#include <pinalloc/nested.h>
#include <pinalloc/pool.h>
#include <pinalloc/register.h>
#include <pinalloc/ring.h>
#include <pinalloc/status.h>

#endif
