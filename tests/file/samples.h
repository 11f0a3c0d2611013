/* A file of known bytes, and what the tests of files do with it. */
#ifndef TESTS_FILE_SAMPLES_H
#define TESTS_FILE_SAMPLES_H

#include "support/testing.h"

#define READ_WRITE (PIN_FILE_READ | PIN_FILE_WRITE)

typedef struct sample_file {
    char path[32]; /* in the current directory, since /tmp may lack O_DIRECT */
    int fd;
    size_t bytes;
    char *content; /* what the file should hold */
    pin_pool *pool;
    pin_stream stream;
    /* Each of `bytes`, and page-aligned on the host. */
    char *device;
    char *pinned;
    char *pageable;
} sample_file;

sample_file sample_file_create(size_t bytes, const char *pool_options);
void sample_file_destroy(const sample_file *sample);

pin_file *sample_file_open(const sample_file *sample, uint32_t flags);
bool sample_file_allows_direct(const sample_file *sample);

/* These compare with `content`: the whole file by a plain read, and memory from its start. */
bool sample_file_is_intact(const sample_file *sample);
bool sample_file_arrived(const sample_file *sample, const char *memory, size_t offset,
                         size_t bytes);

/* Reads and writes at random offsets, lengths and addresses, and checks every byte in and around
 * them. Returns the routes that were taken, each as the bit 1 << route. */
unsigned sample_file_exercise(sample_file *sample, pin_file *file, char *memory, size_t rounds);

#endif
