/* Reading or writing one range of a file, in pieces and on any number of threads. */
#ifndef PIN_FILE_IO_H
#define PIN_FILE_IO_H

#include "file/handle.h"

#include <stdatomic.h>

typedef struct pin_io {
    pin_file_request request;
    atomic_bool direct; /* until the system refuses */
    atomic_size_t direct_bytes;
    _Atomic uint64_t failure; /* the lowest so far: its position, and below that its errno */
} pin_io;

/* What O_DIRECT needs of offsets, lengths and addresses. */
size_t pin_io_alignment(void);

/* With `direct`, the request's offset and length are aligned. */
void pin_io_start(pin_io *io, pin_file_request request, bool direct);

/* Moves the request's bytes from position `at`, to or from `host`. Returns how many it did. */
size_t pin_io_move(pin_io *io, char *host, size_t at, size_t bytes);

/* The position of the lowest failure so far, or the request's length. */
size_t pin_io_end(const pin_io *io);

/* Once no thread is moving. Sets the cause as the message, and errno. */
pin_status pin_io_status(const pin_io *io);

/* The same for any errno, or 0 for the file's end. */
pin_status pin_io_fail(int error);

#endif
