/* Clocks and sleeping. */
#ifndef BENCH_TIMER_H
#define BENCH_TIMER_H

/* Seconds on the monotonic clock. */
double seconds_now(void);

/* Seconds of CPU time, of all this process's threads. */
double cpu_seconds_now(void);

/* The same, after spinning workers have fallen asleep, which is when their time is counted. */
double settled_cpu_seconds_now(void);

/* Seconds of CPU time, of the calling thread alone. */
double thread_cpu_seconds_now(void);

void sleep_seconds(double seconds);

#endif
