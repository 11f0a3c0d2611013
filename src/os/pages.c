#include "os/pages.h"

#include "base/error.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define POPULATE_THREADS 16

size_t pin_page_size(void) {
    return (size_t)getpagesize();
}

pin_status pin_pages_map(size_t bytes, size_t alignment, char **out) {
    alignment = pin_max(alignment, PIN_HUGE_PAGE);
    size_t span = bytes + alignment;
    char *start = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return PIN_FAIL(PIN_ERR_OUT_OF_MEMORY, "mmap of %s failed: %s",
                        pin_readable_bytes(span).text, pin_readable_errno(errno).text);
    }
    size_t head = pin_round_up((uintptr_t)start, alignment) - (uintptr_t)start;
    char *base = start + head;
    if (head > 0) {
        munmap(start, head);
    }
    munmap(base + bytes, span - head - bytes);

    /* Hints: without them pinning and fork are slower, but still right. */
    madvise(base, bytes, MADV_HUGEPAGE);
    madvise(base, bytes, MADV_DONTFORK);
    *out = base;
    return PIN_OK;
}

void pin_pages_unmap(char *base, size_t bytes) {
    munmap(base, bytes);
}

typedef struct population {
    char *base;
    size_t bytes;
    atomic_size_t next;
    atomic_int error;
} population;

static int populate_piece(char *start, size_t bytes) {
    while (madvise(start, bytes, MADV_POPULATE_WRITE) != 0) {
        if (errno == ENOMEM || errno == EFAULT || errno == EHWPOISON) {
            return errno;
        }
        if (errno != EINTR) {
            /* Before Linux 5.14, or in a sandbox. */
            for (size_t at = 0; at < bytes; at += pin_page_size()) {
                ((volatile char *)start)[at] = 0;
            }
            break;
        }
    }
    return 0;
}

static void populate_pieces(void *argument) {
    population *work = argument;
    while (atomic_load(&work->error) == 0) {
        size_t at = atomic_fetch_add(&work->next, PIN_HUGE_PAGE);
        if (at >= work->bytes) {
            return;
        }
        int error = populate_piece(work->base + at, pin_min(PIN_HUGE_PAGE, work->bytes - at));
        if (error != 0) {
            atomic_store(&work->error, error);
        }
    }
}

pin_status pin_pages_populate(char *base, size_t bytes, pin_crew crew) {
    population work = {.base = base, .bytes = bytes};
    pin_job_run(crew, pin_min(bytes / (2 * PIN_HUGE_PAGE), POPULATE_THREADS), populate_pieces,
                &work);
    if (work.error != 0) {
        return PIN_FAIL(PIN_ERR_OUT_OF_MEMORY, "the kernel could not supply %s of pages: %s",
                        pin_readable_bytes(bytes).text, pin_readable_errno(work.error).text);
    }
    return PIN_OK;
}

/* Sanitizers replace mlock() with a success that locks nothing, hence the raw calls. */
bool pin_pages_lock(const char *base, size_t bytes) {
    return syscall(SYS_mlock, base, bytes) == 0;
}

void pin_pages_unlock(const char *base, size_t bytes) {
    syscall(SYS_munlock, base, bytes);
}
