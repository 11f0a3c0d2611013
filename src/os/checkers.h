/* Telling AddressSanitizer and Valgrind where blocks begin and end. Both are found at run time, so
 * an ordinary build of the library serves a program that runs under either. */
#ifndef PIN_OS_CHECKERS_H
#define PIN_OS_CHECKERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

extern __attribute__((visibility("hidden"))) atomic_bool pin_checker_found;

void pin_checkers_look(void);

static inline bool pin_checked(void) {
    return atomic_load_explicit(&pin_checker_found, memory_order_relaxed);
}

/* A segment is closed while no block is in it, and opened before it is unmapped. */
void pin_checkers_close(const char *base, size_t bytes);
void pin_checkers_open(const char *base, size_t bytes);

void pin_checkers_allocated(const char *base, size_t bytes);
void pin_checkers_freed(const char *base, size_t bytes);

#endif
