/* A deliberately faulty client, for AddressSanitizer and Valgrind to catch. */
#include <pinalloc/pinalloc.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
    size_t bytes = count == 3 ? strtoul(arguments[2], NULL, 10) : 0;
    pin_pool *pool = NULL;
    void *block = NULL;
    void *neighbour = NULL;
    if (bytes == 0 || pin_pool_create("backend=host,limit=1GiB", &pool) != PIN_OK ||
        pin_alloc(pool, bytes, &block) != PIN_OK || pin_free(block) != PIN_OK ||
        pin_alloc(pool, bytes, &block) != PIN_OK || pin_alloc(pool, bytes, &neighbour) != PIN_OK) {
        return 2;
    }
    volatile char *memory = memset(block, 1, bytes);
    fputs("legal so far\n", stderr);
    if (strcmp(arguments[1], "overrun") == 0) {
        memory[bytes] = 1;
    }
    pin_free(block);
    if (strcmp(arguments[1], "use_after_free") == 0) {
        memory[bytes / 2] = 1;
    }
    pin_free(neighbour);
    return pin_pool_destroy(pool) != PIN_OK;
}
