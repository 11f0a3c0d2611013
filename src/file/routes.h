/* The ways between a file and memory. Each sets `done` to the bytes from the request's start that
 * have arrived, and on failure leaves the bare cause as the message. All need the request's stream
 * entered and idle. */
#ifndef PIN_FILE_ROUTES_H
#define PIN_FILE_ROUTES_H

#include "file/io.h"

/* in_place.c */
pin_status pin_move_in_place(pin_io *io, size_t *done);

/* staged.c. Without `on_device`, the memory is the host's, but not aligned for O_DIRECT. */
pin_status pin_move_staged(pin_io *io, bool on_device, size_t *done);

/* through_cufile.c */
pin_status pin_move_through_cufile(const pin_file_request *request, size_t *done);

#endif
