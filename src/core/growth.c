#include "core/growth.h"

#include "os/pages.h"

/* A request above this share of the limit gets no spare room: a few of them must fit exactly. */
#define TIGHT_SHARE 16

pin_growth pin_growth_plan(const pin_heap *heap, size_t bytes, uint64_t limit) {
    size_t outgrown_bytes = 0;
    size_t largest_outgrown = 0;
    PIN_FOR_EACH(link, &heap->idle) {
        size_t size = PIN_OWNER_OF(link, pin_segment, idle_link)->region.size;
        if (size < bytes) {
            outgrown_bytes += size;
            largest_outgrown = pin_max(largest_outgrown, size);
        }
    }
    pin_growth growth = {
        .least = pin_round_up(bytes, pin_page_size()),
        /* Each release stalls the device, which a few crumbs beside a huge request are not worth.
         */
        .outgrown_bytes = outgrown_bytes >= bytes / 4 ? outgrown_bytes : 0,
    };

    /* A near miss says that sizes are creeping up. Headroom keeps the pins logarithmic. */
    size_t headroom = largest_outgrown >= bytes / 2 ? bytes / 4 : 0;
    if (bytes > limit / TIGHT_SHARE) {
        size_t roomy = pin_round_up(bytes + headroom, pin_page_size());
        growth.preferred = 2 * roomy <= limit || 2 * bytes > limit ? roomy : growth.least;
        return growth;
    }
    growth.preferred = pin_round_up(bytes + headroom, PIN_HUGE_PAGE);
    if (bytes <= PIN_SHARED_SEGMENT / 2) {
        /* Shared segments grow with the pool: a small pool stays small, a big one pins seldom. */
        size_t step = pin_round_down(heap->shared_bytes / 2, PIN_HUGE_PAGE);
        growth.preferred = pin_max(growth.preferred, pin_min(step, PIN_SHARED_SEGMENT));
    }
    return growth;
}
