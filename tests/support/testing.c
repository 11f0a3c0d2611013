#include "support/testing.h"

#include "os/textfile.h"

#include <dirent.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

bool prepare_tests(void) {
    if (!device_is_present()) {
        puts("skipped: no GPU");
        return false;
    }
    char options[32];
    snprintf(options, sizeof options, "backend=%s", device_backend);
    setenv("PINALLOC_CONF", options, 1);
    return true;
}

int begin_leak_check(void **state) {
    pin_leak_check *check = NULL;
    pin_status status = pin_leak_check_begin(&check);
    *state = check;
    return status != PIN_OK;
}

int end_leak_check(void **state) {
    pin_leaks leaks = PIN_LEAKS_INIT;
    REQUIRE(pin_leak_check_end(*state, &leaks) == PIN_OK);
    if (leaks.blocks > 0) {
        print_error("%s", leaks.report);
    }
    free(leaks.report);
    return leaks.blocks > 0;
}

void check_status(pin_status got, pin_status wanted, const char *text, const char *file, int line) {
    if (got != wanted || strstr(pin_last_error(), text) == NULL) {
        print_error("wanted %s \"%s\", got %s \"%s\"\n", pin_status_name(wanted), text,
                    pin_status_name(got), pin_last_error());
        _fail(file, line);
    }
}

void requirement_failed(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: failed: %s (last error: %s)\n", file, line, what, pin_last_error());
    _exit(1);
}

void sleep_ms(unsigned milliseconds) {
    usleep(milliseconds * 1000);
}

pin_pool *new_pool(const char *options) {
    pin_pool *pool = NULL;
    REQUIRE(pin_pool_create(options, &pool) == PIN_OK);
    return pool;
}

void end_pool(pin_pool *pool) {
    audit_pool(pool);
    REQUIRE(pin_pool_destroy(pool) == PIN_OK);
}

pin_stats stats_of(pin_pool *pool) {
    pin_stats stats = PIN_STATS_INIT;
    REQUIRE(pin_pool_stats(pool, &stats) == PIN_OK);
    return stats;
}

void *new_block(pin_pool *pool, size_t bytes) {
    void *block = NULL;
    REQUIRE(pin_alloc(pool, bytes, &block) == PIN_OK && block != NULL);
    return block;
}

pin_field field_of(int32_t dtype, int32_t ndim, int32_t layout, const pin_tensor *items,
                   size_t count) {
    pin_field field = PIN_FIELD_INIT;
    field.dtype = dtype;
    field.ndim = ndim;
    field.layout = layout;
    field.items = items;
    field.count = count;
    return field;
}

pin_view view_of(const pin_batch *batch, size_t field) {
    pin_view view = PIN_VIEW_INIT;
    REQUIRE(pin_batch_view(batch, field, NULL, &view) == PIN_OK);
    return view;
}

uint64_t process_status(const char *key) {
    char text[4096];
    uint64_t value = 0;
    REQUIRE(pin_read_text("/proc/self", "status", text, sizeof text) &&
            pin_find_number(text, key, &value));
    return value;
}

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

void join_thread(pthread_t thread) {
    REQUIRE(pthread_join(thread, NULL) == 0);
}

pid_t fork_child(void (*run)(void *), void *argument, unsigned most_seconds) {
    fflush(NULL);
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        alarm(most_seconds);
        run(argument);
        _exit(0);
    }
    return child;
}

int wait_for_child(pid_t child) {
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status;
}

int run_in_child(void (*run)(void *), void *argument) {
    return wait_for_child(fork_child(run, argument, 60));
}

size_t open_descriptors(void) {
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(folder != NULL);
    /* cppcheck-suppress readdirCalled ; readdir_r() is deprecated */
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

size_t footprint_of(const void *block) {
    pin_block info = PIN_BLOCK_INIT;
    REQUIRE(pin_block_info(block, &info) == PIN_OK);
    return info.footprint;
}

bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

uint64_t random_next(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    uint64_t mixed = (*state ^ *state >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return mixed ^ mixed >> 32;
}

size_t random_below(uint64_t *state, size_t bound) {
    return random_next(state) % bound;
}

size_t random_size(uint64_t *state, size_t most) {
    size_t bound = pin_min((size_t)2 << random_below(state, pin_log2(most) + 1), most);
    return 1 + random_below(state, bound);
}

void fill_pattern(void *memory, size_t bytes, uint64_t seed) {
    size_t at = 0;
    for (; at + sizeof seed <= bytes; at += sizeof seed) {
        uint64_t word = random_next(&seed);
        memcpy((char *)memory + at, &word, sizeof word);
    }
    uint64_t last = random_next(&seed);
    memcpy((char *)memory + at, &last, bytes - at);
}

bool has_pattern(const void *memory, size_t bytes, uint64_t seed) {
    size_t at = 0;
    for (; at + sizeof seed <= bytes; at += sizeof seed) {
        uint64_t word = 0;
        memcpy(&word, (const char *)memory + at, sizeof word);
        if (word != random_next(&seed)) {
            return false;
        }
    }
    uint64_t last = random_next(&seed);
    return memcmp((const char *)memory + at, &last, bytes - at) == 0;
}

bool device_has_pattern(const void *device, size_t bytes, uint64_t seed) {
    void *copy = malloc(bytes);
    REQUIRE(copy != NULL);
    device_read(copy, device, bytes);
    bool same = has_pattern(copy, bytes, seed);
    free(copy);
    return same;
}
