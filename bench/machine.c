#include "machine.h"

#include "units.h"

#include <ctype.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool machine_read_line(const char *path, const char *prefix, char *text, size_t capacity) {
    snprintf(text, capacity, "unknown");
    FILE *file = fopen(path, "r");
    if (!file) {
        return false;
    }
    char line[512];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    }
    fclose(file);
    if (found) {
        const char *value = line + strlen(prefix);
        value += strspn(value, ": \t");
        snprintf(text, capacity, "%.*s", (int)strcspn(value, "\n"), value);
    }
    return found;
}

static bool read_number(const char *path, const char *prefix, size_t *value) {
    char text[64];
    if (!machine_read_line(path, prefix, text, sizeof text) || !isdigit((unsigned char)text[0])) {
        return false;
    }
    *value = strtoull(text, NULL, 10);
    return true;
}

size_t machine_cores(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return (size_t)CPU_COUNT(&allowed);
    }
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

size_t machine_cache_bytes(void) {
    size_t largest_kib = 0;
    for (int index = 0;; index++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index);
        size_t kib = 0;
        if (!read_number(path, "", &kib)) {
            return largest_kib * KIB;
        }
        largest_kib = larger(largest_kib, kib);
    }
}

size_t machine_free_bytes(void) {
    /* Use counts anonymous memory only, because the page cache gives way. */
    static const struct {
        const char *limit;
        const char *statistics;
        const char *used;
    } cgroups[] = {
        {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon "},
        {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat",
         "total_rss "},
    };
    size_t kib = 0;
    size_t bytes = read_number("/proc/meminfo", "MemAvailable", &kib)
                       ? kib * KIB
                       : (size_t)sysconf(_SC_AVPHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < COUNT_OF(cgroups); i++) {
        size_t limit = 0;
        size_t used = 0;
        if (read_number(cgroups[i].limit, "", &limit) &&
            read_number(cgroups[i].statistics, cgroups[i].used, &used)) {
            bytes = smaller(bytes, limit - smaller(used, limit));
        }
    }
    return bytes;
}
