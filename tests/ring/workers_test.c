/* Producers in processes of their own, however they are started, and nothing left afterwards. */
#include "ring/batches.h"

#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#define WORKERS 3
#define BATCHES 90
#define LARGEST (60 * KIB)
#define PASSED_FD 100

typedef struct job {
    int fd;
    uint64_t first;
} job;

static size_t count_lines_with(const char *path, const char *text) {
    char line[512];
    size_t count = 0;
    FILE *file = fopen(path, "r");
    REQUIRE(file != NULL);
    while (fgets(line, sizeof line, file) != NULL) {
        count += strstr(line, text) != NULL;
    }
    fclose(file);
    return count;
}

static void produce(void *argument) {
    const job *work = argument;
    pin_producer *producer = new_producer(work->fd);
    close(work->fd);
    for (uint64_t sequence = work->first; sequence < BATCHES; sequence += WORKERS) {
        REQUIRE(send_batch(producer, sequence, bytes_for(sequence, LARGEST), 20000) == PIN_OK);
    }
    REQUIRE(pin_producer_detach(producer) == PIN_OK);
}

static void consume(pin_ring *ring) {
    char *device = device_alloc(LARGEST);
    for (uint64_t sequence = 0; sequence < BATCHES; sequence++) {
        size_t bytes = bytes_for(sequence, LARGEST);
        pin_batch *batch = take_batch(ring, sequence, bytes);
        assert_ok(pin_copy_to_device(device, view_of(batch, 0).values, bytes, NULL));
        pin_batch_free(batch);
        stream_sync(NULL);
        assert_true(bytes == 0 || device_has_pattern(device, bytes, sequence));
    }
    device_free(device);
}

static void run_forked(pin_pool *pool) {
    pin_ring *ring = new_ring(pool, 256 * KIB, 0, PIN_IN_SEQUENCE);
    pid_t workers[WORKERS];
    for (uint64_t i = 0; i < WORKERS; i++) {
        workers[i] = start_child(produce, &(job){pin_ring_fd(ring), i});
    }
    consume(ring);
    for (size_t i = 0; i < WORKERS; i++) {
        assert_int_equal(wait_for_child(workers[i]), 0);
    }
    assert_ok(pin_ring_destroy(ring));
}

TEST(forked_workers) {
    run_forked(NULL);
}

static pid_t spawn_self(const char *role, int fd) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, PASSED_FD);
    pid_t child = 0;
    char *arguments[] = {"worker", (char *)role, NULL};
    REQUIRE(posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    return child;
}

static void skip_if_emulated(void) {
#ifdef TESTS_ARE_EMULATED
    skip(); /* the program could not start itself again */
#endif
}

TEST(spawned_workers) {
    skip_if_emulated();
    static const char *const firsts[WORKERS] = {"0", "1", "2"};
    pin_ring *ring = new_ring(NULL, 256 * KIB, 0, PIN_IN_SEQUENCE);
    pid_t workers[WORKERS];
    for (size_t i = 0; i < WORKERS; i++) {
        workers[i] = spawn_self(firsts[i], pin_ring_fd(ring));
    }
    consume(ring);
    for (size_t i = 0; i < WORKERS; i++) {
        assert_int_equal(wait_for_child(workers[i]), 0);
    }
    assert_ok(pin_ring_destroy(ring));
}

/* Sends a job, descriptor and all, or receives one. */
static void pass_job(int socket, job *work, bool sending) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&work->first, sizeof work->first},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = (void *)control;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &work->fd, sizeof(int));
    REQUIRE((sending ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0)) > 0);
    memcpy(&work->fd, CMSG_DATA(rights), sizeof(int));
}

static void serve_forks(void) {
    pid_t workers[WORKERS];
    for (size_t i = 0; i < WORKERS; i++) {
        job work = {0};
        pass_job(PASSED_FD, &work, false);
        workers[i] = start_child(produce, &work);
        close(work.fd);
    }
    for (size_t i = 0; i < WORKERS; i++) {
        REQUIRE(wait_for_child(workers[i]) == 0);
    }
}

TEST(workers_from_a_fork_server) {
    skip_if_emulated();
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
    pid_t server = spawn_self("server", sockets[1]);
    pin_ring *ring = new_ring(NULL, 256 * KIB, 0, PIN_IN_SEQUENCE);
    for (uint64_t i = 0; i < WORKERS; i++) {
        pass_job(sockets[0], &(job){pin_ring_fd(ring), i}, true);
    }
    consume(ring);
    assert_int_equal(wait_for_child(server), 0);
    assert_ok(pin_ring_destroy(ring));
    close(sockets[0]);
    close(sockets[1]);
}

TEST(fifty_rounds_leave_nothing) {
    pin_pool *pool = new_pool(NULL);
    run_forked(pool);
    size_t descriptors = open_descriptors();
    pin_leak_check *check = NULL;
    assert_ok(pin_leak_check_begin(&check));
    for (size_t round = 0; round < 50; round++) {
        run_forked(pool);
    }
    pin_leaks leaks = PIN_LEAKS_INIT;
    assert_ok(pin_leak_check_end(check, &leaks));
    free(leaks.report);
    assert_true(leaks.blocks == 0 && leaks.device_bytes <= 0);
    assert_int_equal(open_descriptors(), descriptors);
    assert_int_equal(count_lines_with("/proc/self/maps", "pinalloc-ring"), 0);
    assert_int_equal(count_lines_with("/proc/self/maps", "/dev/shm/pin"), 0);
    assert_int_equal(stats_of(pool).pinned_bytes, 0);
    end_pool(pool);
}

int main(int argc, char **argv) {
    static const struct CMUnitTest tests[] = {RUN(forked_workers), RUN(spawned_workers),
                                              RUN(workers_from_a_fork_server),
                                              RUN(fifty_rounds_leave_nothing)};
    if (argc < 2) {
        return prepare_tests() ? cmocka_run_group_tests(tests, NULL, NULL) != 0 : SKIPPED;
    }
    if (strcmp(argv[1], "server") == 0) {
        serve_forks();
    } else {
        produce(&(job){PASSED_FD, strtoull(argv[1], NULL, 10)});
    }
    /* A context would need the driver's library. */
    return count_lines_with("/proc/self/maps", "libcuda.so") != 0;
}
