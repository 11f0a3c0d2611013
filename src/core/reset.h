/* A device reset drops registrations and leaves our mappings. The pool pins each segment again
 * when a copy or fence next touches it. */
#ifndef PIN_CORE_RESET_H
#define PIN_CORE_RESET_H

#include "core/pool_state.h"

/* The caller holds `block`, and has entered `lane`. */
pin_status pin_repin_after_reset(const pin_span *block, const pin_lane *lane);

#endif
