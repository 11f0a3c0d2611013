#include "commands.h"

#include <stddef.h>

const command commands[] = {
    {"transfer", "pinned against pageable copies, both ways, 4 KiB to 1 GiB", run_transfer},
    {"nested", "ragged batches to the device, beside the link and simpler ways", run_nested},
    {"alloc", "warm latency, first pinning, memory held and scaling", run_alloc},
    {"soak", "random work on 16 threads and 8 streams, checking every byte", run_soak},
    {NULL, NULL, NULL},
};
