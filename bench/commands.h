/* The commands. To add one, give it a file, declare it here and list it in commands.c. */
#ifndef BENCH_COMMANDS_H
#define BENCH_COMMANDS_H

struct bench;

typedef struct command {
    const char *name; /* NULL ends the table */
    const char *summary;
    /* Reports its figures and its errors, and goes on after an error where it can. */
    void (*run)(const struct bench *run);
} command;

extern const command commands[];

void run_transfer(const struct bench *run);
void run_nested(const struct bench *run);
void run_alloc(const struct bench *run);
void run_soak(const struct bench *run);

#endif
