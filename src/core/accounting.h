/* Adding up a pool's counters. */
#ifndef PIN_CORE_ACCOUNTING_H
#define PIN_CORE_ACCOUNTING_H

#include "core/pool_state.h"

pin_stats pin_pool_count(pin_pool *pool);

/* The pending bytes that will return without anybody's help: not lost, and in no graph. */
size_t pin_pool_returning_bytes(const pin_pool *pool);

#endif
