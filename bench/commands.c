#include "commands.h"

#include <stddef.h>

const command commands[] = {
    {"transfer", "pinned against pageable copies, both ways, 4 KiB to 1 GiB", run_transfer, false},
    {"nested", "ragged batches to the device, beside the link and simpler ways", run_nested, false},
    {"idle", "one batch after 20 ms idle, as a training step meets it", run_idle, false},
    {"layouts", "padded, transposed and reversed items, beside jagged ones", run_layouts, false},
    {"cost", "CPU time, one thread alone, and items that are already pinned", run_cost, false},
    {"sweep", "sizes, threads, busy cores and callers, looking for a cliff", run_sweep, false},
    {"ceilings", "the memory's bandwidth beside the link, and waking threads", run_ceilings, false},
    {"pages", "scattered pages with pin_copy_many(), beside one call each", run_pages, false},
    {"loader", "worker processes packing speech, or a --workload, into a ring", run_loader, false},
    {"file", "a 4 GiB file to the device, from the page cache and the disk", run_file, false},
    {"alloc", "warm latency, first pinning, memory held and scaling", run_alloc, false},
    {"soak", "random work on 16 threads and 8 streams, checking every byte", run_soak, false},
    {"segments", "expandable=off beside expandable=on: stalls, growth and reserve", run_segments,
     false},
    {"footprint", "the device memory that the library costs; fails if it is too much",
     run_footprint, true},
    {"doctor", "the machine's GPUs, links and limits, its problems and their remedies", run_doctor,
     true},
    {NULL, NULL, NULL, false},
};
