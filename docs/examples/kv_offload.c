/* Moves a preempted request's scattered KV pages to the host, and later back to other pages. */
#include "check.h"

#include <string.h>

#define PAGE_BYTES ((size_t)32 << 10)
#define CACHE_PAGES 512
#define REQUEST_PAGES 100

/* One block for the whole request, so one fence. */
static char *offload(const char *cache, const size_t *pages, cudaStream_t stream) {
    void *block = NULL;
    check(pin_alloc(NULL, REQUEST_PAGES * PAGE_BYTES, &block));
    char *saved = block;
    pin_copy copies[REQUEST_PAGES];
    for (size_t i = 0; i < REQUEST_PAGES; i++) {
        copies[i] = (pin_copy){saved + i * PAGE_BYTES, cache + pages[i] * PAGE_BYTES, PAGE_BYTES};
    }
    check(pin_copy_many(copies, REQUEST_PAGES, PIN_TO_HOST, stream));
    return saved;
}

/* On the same stream this needs no wait after offload(); on another, call pin_wait() first. */
static void restore(char *cache, const size_t *pages, char *saved, cudaStream_t stream) {
    pin_copy copies[REQUEST_PAGES];
    for (size_t i = 0; i < REQUEST_PAGES; i++) {
        copies[i] = (pin_copy){cache + pages[i] * PAGE_BYTES, saved + i * PAGE_BYTES, PAGE_BYTES};
    }
    check(pin_copy_many(copies, REQUEST_PAGES, PIN_TO_DEVICE, stream));
    check(pin_free(saved)); /* not reused until the copies have finished */
}

static uint32_t word_at(size_t page, size_t word) {
    return (uint32_t)(page * PAGE_BYTES + word);
}

int main(void) {
    skip_without_gpu();
    const size_t bytes = CACHE_PAGES * PAGE_BYTES;
    const size_t words = PAGE_BYTES / sizeof(uint32_t);
    cudaStream_t stream = NULL;
    void *cache = NULL;
    void *block = NULL;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check_cuda(cudaMalloc(&cache, bytes));
    check(pin_alloc(NULL, bytes, &block));
    uint32_t *image = block;
    for (size_t at = 0; at < CACHE_PAGES * words; at++) {
        image[at] = word_at(at / words, at % words);
    }
    check(pin_copy_to_device(cache, image, bytes, stream));

    size_t before[REQUEST_PAGES];
    size_t after[REQUEST_PAGES];
    for (size_t i = 0; i < REQUEST_PAGES; i++) {
        before[i] = i * 37 % CACHE_PAGES;
        after[i] = (i * 91 + 5) % CACHE_PAGES;
    }
    char *saved = offload(cache, before, stream);

    /* Other requests overwrite the cache. */
    check(pin_wait(image, -1));
    memset(image, 0xff, bytes);
    check(pin_copy_to_device(cache, image, bytes, stream));

    restore(cache, after, saved, stream);
    check(pin_copy_to_host(image, cache, bytes, stream));
    check(pin_wait(image, -1));
    for (size_t at = 0; at < REQUEST_PAGES * words; at++) {
        size_t page = at / words;
        expect(image[after[page] * words + at % words] == word_at(before[page], at % words),
               "a page came back wrong");
    }
    printf("%d pages offloaded and restored: all right\n", REQUEST_PAGES);

    check(pin_free(image));
    check_cuda(cudaFree(cache));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
