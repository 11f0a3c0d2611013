/* What the targets share. libFuzzer keeps an input only if it crashes, so failed checks abort. */
#include "fuzz/fuzz.h"

/* The linker sends the _exit() of a failed REQUIRE here. */
void abort_instead_of_exit(int status) __asm__("__wrap__exit");

void abort_instead_of_exit(int status) {
    (void)status;
    abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc;
    (void)argv;
    /* Outside a test, CMocka's assertions would otherwise exit without their message. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    REQUIRE(prepare_tests());
    return 0;
}

char *text_of(const uint8_t *data, size_t size) {
    char *text = calloc(size + 1, 1);
    REQUIRE(text != NULL);
    return size > 0 ? memcpy(text, data, size) : text;
}
