/* What the machine and the cgroup can still give. Touching a page beyond that is not an error but
 * an OOM kill, so it has to be asked beforehand. */
#ifndef PIN_OS_MEMORY_H
#define PIN_OS_MEMORY_H

#include <pinalloc/status.h>

#include <stddef.h>
#include <stdint.h>

/* Put before /proc and /sys; "" except in tests. */
extern const char *pin_memory_root;

/* Free memory includes reclaimable cache. Without a cgroup limit, its two are PIN_NO_LIMIT. */
typedef struct pin_memory {
    uint64_t total;
    uint64_t free;
    uint64_t cgroup_total;
    uint64_t cgroup_free;
} pin_memory;

pin_memory pin_read_memory(void);

/* RAM, or the cgroup's limit if that is less. */
uint64_t pin_usable_memory(void);

/* Fails unless `bytes` fit with a margin to spare. */
pin_status pin_check_memory(size_t bytes);

#endif
