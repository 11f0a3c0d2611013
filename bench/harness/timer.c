#include "harness/timer.h"

#include <errno.h>
#include <time.h>

#define SETTLE_SECONDS 0.002

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double seconds_now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

double cpu_seconds_now(void) {
    return seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

double settled_cpu_seconds_now(void) {
    sleep_seconds(SETTLE_SECONDS);
    return cpu_seconds_now();
}

double thread_cpu_seconds_now(void) {
    return seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

void sleep_seconds(double seconds) {
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}
