/* A scratch folder that stands in for / under /proc and /sys readers. */
#ifndef TESTS_SUPPORT_FAKE_ROOT_H
#define TESTS_SUPPORT_FAKE_ROOT_H

typedef struct fake_root {
    char path[64];
} fake_root;

/* `files` holds a relative path, its text, the next path, and so on, up to a NULL. */
fake_root fake_root_make(const char *const *files);
void fake_root_remove(const fake_root *root);

#define FAKE_ROOT(...) fake_root_make((const char *const[]){__VA_ARGS__, NULL})

#endif
