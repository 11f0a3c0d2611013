/* What every test file uses. */
#ifndef TESTS_SUPPORT_TESTING_H
#define TESTS_SUPPORT_TESTING_H

#include "base/bits.h"
#include "support/device.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>

#define KIB PIN_KIB
#define MIB PIN_MIB
#define GIB PIN_GIB

#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})

/* CTest reports this exit code as skipped. */
#define SKIPPED 77

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Points every pool at the linked device, and runs the tests. */
#define TEST_MAIN(...)                                                                             \
    int main(void) {                                                                               \
        static const struct CMUnitTest tests[] = {__VA_ARGS__};                                    \
        return prepare_tests() ? cmocka_run_group_tests(tests, NULL, NULL) != 0 : SKIPPED;         \
    }
/* Every test runs inside the library's own leak check. */
#define RUN(name) cmocka_unit_test_setup_teardown(name, begin_leak_check, end_leak_check)
int begin_leak_check(void **state);
int end_leak_check(void **state);

bool prepare_tests(void);

#define assert_ok(call) check_status((call), PIN_OK, "", __FILE__, __LINE__)
/* The message must contain `text`. */
#define assert_fails(call, status, text) check_status((call), status, text, __FILE__, __LINE__)
void check_status(pin_status got, pin_status wanted, const char *text, const char *file, int line);

/* For other threads and forked children, where CMocka's assertions do not work. */
#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void requirement_failed(const char *what, const char *file, int line);

/* Polls for up to ten seconds. */
#define assert_eventually(condition)                                                               \
    for (int tries = 0; !(condition); tries++) {                                                   \
        assert_true(tries < 10000 && #condition[0]);                                               \
        sleep_ms(1);                                                                               \
    }

void sleep_ms(unsigned milliseconds);

pin_pool *new_pool(const char *options);
/* Audits the pool, then destroys it. */
void end_pool(pin_pool *pool);
pin_stats stats_of(pin_pool *pool);
void *new_block(pin_pool *pool, size_t bytes);

/* Walks the pool's segments and checks them against its statistics and the address map. */
void audit_pool(pin_pool *pool);

pin_field field_of(int32_t dtype, int32_t ndim, int32_t layout, const pin_tensor *items,
                   size_t count);
pin_view view_of(const pin_batch *batch, size_t field);

/* A number from /proc/self/status, such as "Threads" or "VmRSS". */
uint64_t process_status(const char *key);
pthread_t start_thread(void *(*run)(void *), void *argument);
void join_thread(pthread_t thread);

/* The child runs the function and exits with 0. Waiting gives its status, as waitpid() tells it. */
pid_t fork_child(void (*run)(void *), void *argument, unsigned most_seconds);
int wait_for_child(pid_t child);
/* Both, with a minute to run. */
int run_in_child(void (*run)(void *), void *argument);

/* For comparing two moments: the count has a constant surplus. */
size_t open_descriptors(void);

/* The library's sizes, which are a step larger under a sanitizer. */
size_t footprint_of(const void *block);

bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes);

/* Seeded random numbers; the state may start as anything. */
uint64_t random_next(uint64_t *state);
size_t random_below(uint64_t *state, size_t bound);
/* From 1 to `most`, with every magnitude about as likely. */
size_t random_size(uint64_t *state, size_t most);

/* Bytes that depend on the seed and on their position. */
void fill_pattern(void *memory, size_t bytes, uint64_t seed);
bool has_pattern(const void *memory, size_t bytes, uint64_t seed);
bool device_has_pattern(const void *device, size_t bytes, uint64_t seed);

#endif
