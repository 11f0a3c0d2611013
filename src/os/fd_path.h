/* A path for an open descriptor, which names the same file even after a rename or an unlink. */
#ifndef PIN_OS_FD_PATH_H
#define PIN_OS_FD_PATH_H

#include <stdio.h>

typedef struct pin_fd_path {
    char text[32];
} pin_fd_path;

static inline pin_fd_path pin_path_of_fd(int fd) {
    pin_fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

#endif
