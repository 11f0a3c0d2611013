/* Runs a target on the files named on the command line, with no need for libFuzzer. */
#include "fuzz/fuzz.h"

#include <sys/stat.h>

static void replay(const char *path) {
    fprintf(stderr, "replaying %s\n", path);
    FILE *file = fopen(path, "rb");
    struct stat about;
    REQUIRE(file != NULL && fstat(fileno(file), &about) == 0);
    size_t size = (size_t)about.st_size;
    /* No slack, so that a sanitizer sees a read past the end. */
    uint8_t *data = malloc(pin_max(size, 1));
    REQUIRE(data != NULL && fread(data, 1, size, file) == size);
    fclose(file);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "Usage: %s INPUT...\n", argv[0]);
        return EXIT_FAILURE;
    }
    LLVMFuzzerInitialize(&argc, &argv);
    for (int i = 1; i < argc; i++) {
        replay(argv[i]);
    }
    return EXIT_SUCCESS;
}
