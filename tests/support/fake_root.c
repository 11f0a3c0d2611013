#include "support/fake_root.h"

#include "support/testing.h"

#include <ftw.h>
#include <sys/stat.h>

fake_root fake_root_make(const char *const *files) {
    fake_root root = {"/tmp/pinalloc-root-XXXXXX"};
    REQUIRE(mkdtemp(root.path) != NULL);
    for (; files[0] != NULL; files += 2) {
        char path[512];
        snprintf(path, sizeof path, "%s/%s", root.path, files[0]);
        for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        FILE *file = fopen(path, "w");
        REQUIRE(file != NULL && fputs(files[1], file) >= 0 && fclose(file) == 0);
    }
    return root;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

void fake_root_remove(const fake_root *root) {
    REQUIRE(nftw(root->path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}
