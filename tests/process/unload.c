/* Unloads a plug-in, then lets the thread that used it exit, then forks. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *load_use_and_unload(void *path) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = plugin != NULL ? dlsym(plugin, "plugin_work") : NULL;
    if (symbol == NULL) {
        puts(dlerror());
        _exit(1);
    }
    int (*work)(void) = NULL;
    memcpy(&work, &symbol, sizeof work);
    return work() == 0 && dlclose(plugin) == 0 ? path : NULL;
}

int main(int count, char **arguments) {
    setenv("PINALLOC_CONF", "backend=host,threads=4", 1);
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        void *result = NULL;
        if (count != 2 || pthread_create(&thread, NULL, load_use_and_unload, arguments[1]) != 0 ||
            pthread_join(thread, &result) != 0 || result == NULL) {
            return 1;
        }
    }
    int status = 1;
    if (fork() == 0) {
        _exit(0);
    }
    return wait(&status) < 0 || status != 0;
}
