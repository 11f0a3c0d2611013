#include "os/clock.h"
#include "os/job_history.h"
#include "os/machine.h"
#include "os/textfile.h"
#include "os/workers.h"
#include "support/testing.h"

#include <dirent.h>
#include <stdatomic.h>

static pin_workers *new_workers(void) {
    cpu_set_t cpus;
    pin_process_cpus(&cpus);
    return pin_workers_create(&cpus);
}

typedef struct rendezvous {
    size_t expected;
    atomic_size_t arrived;
} rendezvous;

static void wait_for_all(void *argument) {
    rendezvous *all = argument;
    all->arrived++;
    pin_backoff backoff = pin_backoff_start(10 * PIN_SECOND);
    while (all->arrived < all->expected && pin_backoff_pause(&backoff)) {
    }
}

static size_t sleeping_workers(void) {
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    REQUIRE(tasks != NULL);
    /* cppcheck-suppress readdirCalled ; readdir_r() is deprecated */
    for (const struct dirent *task; (task = readdir(tasks)) != NULL;) {
        char name[300];
        char text[256];
        snprintf(name, sizeof name, "%s/stat", task->d_name);
        pin_read_text("/proc/self/task", name, text, sizeof text);
        count += strstr(text, "(pinalloc) S") != NULL;
    }
    closedir(tasks);
    return count;
}

TEST(exactly_the_requested_workers_join_and_then_sleep) {
    pin_executor executor = {new_workers(), 12};
    static const size_t requested[] = {1, 3, 99, 12, 2, 7, 12};
    size_t max_threads = 0;
    for (size_t i = 0; i < PIN_COUNT_OF(requested); i++) {
        rendezvous all = {.expected = pin_min(requested[i], executor.threads)};
        pin_job_run(executor, requested[i], wait_for_all, &all);
        assert_int_equal(all.arrived, all.expected);
        max_threads = pin_max(max_threads, all.expected);
        assert_eventually(sleeping_workers() == max_threads - 1);
    }
    pin_workers_destroy(executor.workers);
    assert_int_equal(sleeping_workers(), 0);
}

static void count_up(void *argument) {
    rendezvous *all = argument;
    while (atomic_fetch_add(&all->arrived, 1) < all->expected) {
    }
}

TEST(no_worker_touches_a_finished_job) {
    pin_executor executor = {new_workers(), 4};
    for (size_t round = 0; round < 20000; round++) {
        rendezvous *all = calloc(1, sizeof *all);
        REQUIRE(all != NULL);
        all->expected = round % 200;
        pin_job_run(executor, 4, count_up, all);
        assert_true(all->arrived > all->expected);
        free(all);
    }
    pin_workers_destroy(executor.workers);
}

TEST(workers_poll_only_through_gaps_that_are_worth_it) {
    static const struct {
        uint64_t gap, length, spin; /* in microseconds */
    } jobs[] = {
        {1, 50, 100},      {300, 5000, 100},  {300, 5000, 600}, {10, 50, 100}, /* back to back */
        {20000, 200, 100}, {20000, 200, 0},   {20000, 200, 0},                 /* one a step */
        {30, 200, 100},    {20000, 200, 100}, {30, 200, 100},   {20000, 200, 100}, /* two */
    };
    pin_job_history history = {0};
    uint64_t now = 0;
    for (size_t i = 0; i < PIN_COUNT_OF(jobs); i++) {
        now += jobs[i].gap * PIN_MICROSECOND;
        assert_int_equal(pin_job_history_start(&history, now), jobs[i].spin * PIN_MICROSECOND);
        now += jobs[i].length * PIN_MICROSECOND;
        pin_job_history_end(&history, now);
    }
}

TEST_MAIN(RUN(exactly_the_requested_workers_join_and_then_sleep),
          RUN(workers_poll_only_through_gaps_that_are_worth_it),
          RUN(no_worker_touches_a_finished_job))
