/* The commands. To add one, give it a file, declare it here and list it in commands.c. */
#ifndef BENCH_COMMANDS_H
#define BENCH_COMMANDS_H

#include <stdbool.h>

struct bench;

typedef struct command {
    const char *name; /* NULL ends the table */
    const char *summary;
    /* Reports its figures and its errors, and goes on after an error where it can. */
    void (*run)(const struct bench *run);
    /* Is given no open device, and runs before the others in the table's order: footprint must see
     * the process's first pool, and doctor must run where no pool can be made. */
    bool opens_device;
} command;

extern const command commands[];

void run_transfer(const struct bench *run);
void run_nested(const struct bench *run);
void run_idle(const struct bench *run);
void run_layouts(const struct bench *run);
void run_cost(const struct bench *run);
void run_sweep(const struct bench *run);
void run_ceilings(const struct bench *run);
void run_pages(const struct bench *run);
void run_loader(const struct bench *run);
void run_file(const struct bench *run);
void run_alloc(const struct bench *run);
void run_soak(const struct bench *run);
void run_segments(const struct bench *run);
void run_footprint(const struct bench *run);
void run_doctor(const struct bench *run);

#endif
