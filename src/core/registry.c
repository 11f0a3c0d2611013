#include "core/registry.h"

#include "core/locks.h"

pthread_mutex_t pin_registry_lock = PTHREAD_MUTEX_INITIALIZER;
pin_link pin_pools = {&pin_pools, &pin_pools};
_Atomic(pin_pool *) pin_default_pool;

bool pin_registry_has_locked(const pin_pool *pool) {
    PIN_FOR_EACH(link, &pin_pools) {
        if (PIN_OWNER_OF(link, pin_pool, registry_link) == pool) {
            return true;
        }
    }
    return false;
}

pin_status pin_pool_resolve(pin_pool **pool) {
    if (*pool == NULL && (*pool = pin_default_pool) == NULL) {
        /* Racers each make one and the losers discard theirs: no lock is held while CUDA starts. */
        pin_pool *made = NULL;
        PIN_TRY(pin_pool_create(NULL, &made));
        if (atomic_compare_exchange_strong(&pin_default_pool, pool, made)) {
            *pool = made;
        } else {
            pin_pool_destroy(made);
        }
    }
    return PIN_OK;
}
