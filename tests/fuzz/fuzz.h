/* The entry points that libFuzzer calls, as does replay.c. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "support/testing.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);

/* Each target has its own. It aborts on a finding, and otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A copy with a terminator, to be freed. */
char *text_of(const uint8_t *data, size_t size);

#endif
