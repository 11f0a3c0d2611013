/* Transfers and tickets behind a held stream. While one is held the checks are REQUIREs, which end
 * the program, since every later test would hang. */
#include "core/pool/pool_state.h"
#include "support/cuda_check.h"
#include "transfer/moves.h"

/* Too large to be left to the driver's own staging. */
#define BYTES (576 * KIB)

/* Real streams share a few hardware queues, and a held stream stops the others on its own. */
__attribute__((constructor)) static void ask_for_more_queues(void) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
}

typedef struct scene {
    pin_pool *pool;
    pin_stream held;
    pin_stream moving;
    char *device;
    char *host; /* pageable */
} scene;

static scene open_scene(const char *options, size_t bytes) {
    scene stage = {new_pool(options), stream_create(), stream_create(), device_alloc(bytes),
                   calloc(1, bytes)};
    assert_non_null(stage.host);
    /* What the driver sets up on first use may wait for every stream. */
    go_there_and_back(stage.pool, stage.host, stage.device, 4 * KIB, stage.moving);
    return stage;
}

static void close_scene(scene stage) {
    stream_sync(stage.held);
    assert_int_equal(stats_of(stage.pool).pending_bytes, 0);
    assert_int_equal(stage.pool->staging_bytes, 0);
    end_pool(stage.pool);
    stream_destroy(stage.held);
    stream_destroy(stage.moving);
    device_free(stage.device);
    free(stage.host);
}

static void require_unfinished(pin_ticket *ticket, int timeout_ms) {
    REQUIRE(pin_ticket_wait(ticket, timeout_ms) == PIN_ERR_TIMEOUT);
    REQUIRE(pin_ticket_bytes_done(ticket) == 0);
}

/* Behind a hold, the stream writes pattern 1 to the device. Then comes the transfer. */
static void move_after_a_write(const scene *stage, pin_direction direction, char *host,
                               size_t bytes, bool has_ticket) {
    char *earlier = new_block(stage->pool, bytes);
    fill_pattern(earlier, bytes, 1);
    fill_pattern(host, bytes, 2);
    CUDA_OK(cudaMemcpyAsync(stage->device, host, bytes, cudaMemcpyHostToDevice, stage->held));
    stream_sync(stage->held);
    fill_pattern(host, bytes, 3);
    stream_hold *hold = stream_hold_back(stage->held);
    CUDA_OK(cudaMemcpyAsync(stage->device, earlier, bytes, cudaMemcpyHostToDevice, stage->held));
    pthread_t releaser = start_thread(stream_release_soon, hold);

    pin_copy copy = copy_for(direction, host, stage->device, bytes);
    pin_ticket *ticket = NULL;
    assert_ok(
        start_move(stage->pool, direction, &copy, 1, stage->held, has_ticket ? &ticket : NULL));
    assert_ok(has_ticket ? pin_ticket_wait(ticket, -1) : PIN_OK);
    pin_ticket_free(ticket);
    assert_true(direction == PIN_TO_DEVICE || has_pattern(host, bytes, 1));
    memset(host, 0, bytes);
    join_thread(releaser);
    stream_sync(stage->held);
    assert_true(device_has_pattern(stage->device, bytes, direction == PIN_TO_DEVICE ? 3 : 1));
    assert_ok(pin_free(earlier));
}

TEST(copies_follow_the_streams_earlier_work) {
    scene stage = open_scene(NULL, MIB);
    char *block = new_block(stage.pool, MIB);
    for (unsigned bits = 0; bits < 16; bits++) {
        move_after_a_write(&stage, bits & 1 ? PIN_TO_DEVICE : PIN_TO_HOST,
                           bits & 2 ? block : stage.host, bits & 8 ? MIB : 4 * KIB, bits & 4);
    }
    assert_ok(pin_free(block));
    close_scene(stage);
}

TEST(a_ticket_returns_at_once_and_outlives_its_stream_and_its_block) {
    if (destroying_a_stream_waits()) {
        skip();
    }
    scene stage = open_scene(NULL, 2 * BYTES);
    pin_stream doomed = stream_create();
    char *block = new_block(stage.pool, BYTES);
    fill_pattern(block, BYTES, 1);
    fill_pattern(stage.host, BYTES, 2);
    pin_copy copies[] = {{stage.device, block, BYTES}, {stage.device + BYTES, stage.host, BYTES}};
    pin_ticket *ticket = NULL;
    stream_hold *hold = stream_hold_back(doomed);
    REQUIRE(pin_upload(stage.pool, copies, 2, doomed, &ticket) == PIN_OK);
    memset(copies, 0, sizeof copies);
    stream_destroy(doomed);
    REQUIRE(pin_free(block) == PIN_OK);
    REQUIRE(pin_free(memset(new_block(stage.pool, BYTES), 0xee, BYTES)) == PIN_OK);
    require_unfinished(ticket, 0);
    require_unfinished(ticket, 20);
    REQUIRE(pin_pool_destroy(stage.pool) == PIN_ERR_BUSY);
    stream_release(hold);

    assert_ok(pin_ticket_wait(ticket, PATIENCE_MS));
    assert_int_equal(pin_ticket_bytes_done(ticket), 2 * BYTES);
    pin_ticket_free(ticket);
    assert_true(device_has_pattern(stage.device, BYTES, 1));
    assert_true(device_has_pattern(stage.device + BYTES, BYTES, 2));
    close_scene(stage);
}

TEST(two_tickets_on_one_block_finish_apart) {
    scene stage = open_scene(NULL, BYTES);
    char *block = new_block(stage.pool, 16 * MIB);
    fill_pattern(stage.host, BYTES, 1);
    device_write(stage.device, stage.host, BYTES);
    stream_hold *hold = stream_hold_back(stage.held);
    pin_ticket *late = new_ticket(stage.pool, PIN_TO_HOST, block, stage.device, BYTES, stage.held);
    end_ticket(new_ticket(stage.pool, PIN_TO_HOST, block + MIB, stage.device, BYTES, stage.moving));
    REQUIRE(has_pattern(block + MIB, BYTES, 1));
    require_unfinished(late, 0);
    REQUIRE(pin_wait(block, 0) == PIN_ERR_TIMEOUT);
    stream_release(hold);
    end_ticket(late);
    assert_true(has_pattern(block, BYTES, 1));
    assert_ok(pin_free(block));
    close_scene(stage);
}

static void *wait_without_end(void *ticket) {
    REQUIRE(pin_ticket_wait(ticket, -1) == PIN_OK);
    return NULL;
}

TEST(blocked_tickets_hold_neither_runners_nor_staging) {
    enum {
        TICKETS = 12
    };
    scene stage = open_scene(NULL, (TICKETS + 1) * BYTES);
    pin_ticket *tickets[TICKETS];
    fill_pattern(stage.host, TICKETS * BYTES, 1);
    stream_hold *hold = stream_hold_back(stage.held);
    for (size_t i = 0; i < TICKETS; i++) {
        tickets[i] = new_ticket(stage.pool, PIN_TO_DEVICE, stage.host + i * BYTES,
                                stage.device + i * BYTES, BYTES, stage.held);
    }
    pthread_t waiters[] = {start_thread(wait_without_end, tickets[7]),
                           start_thread(wait_without_end, tickets[7])};
    go_there_and_back(stage.pool, stage.host + TICKETS * BYTES, stage.device + TICKETS * BYTES,
                      BYTES, stage.moving);
    REQUIRE(stats_of(stage.pool).live_bytes == 0 && stage.pool->staging_bytes == 0);
    for (size_t i = 0; i < TICKETS; i++) {
        require_unfinished(tickets[i], 0);
    }
    stream_release(hold);
    join_thread(waiters[0]);
    join_thread(waiters[1]);
    /* They move on without anybody waiting for them. */
    assert_eventually(pin_ticket_bytes_done(tickets[TICKETS - 1]) == BYTES);
    for (size_t i = TICKETS; i-- > 0;) {
        end_ticket(tickets[i]);
    }
    assert_true(device_has_pattern(stage.device, TICKETS * BYTES, 1));
    close_scene(stage);
}

TEST(a_cancelled_ticket_waits_only_for_its_pinned_ranges) {
    scene stage = open_scene(NULL, 2 * BYTES);
    char *block = new_block(stage.pool, BYTES);
    fill_pattern(stage.host, BYTES, 1);
    device_write(stage.device, stage.host, BYTES);
    fill_pattern(stage.host, BYTES, 2);
    pin_copy copies[] = {{stage.host, stage.device, BYTES}, {block, stage.device, BYTES}};
    pin_ticket *staged = NULL;
    pin_ticket *mixed = NULL;
    stream_hold *hold = stream_hold_back(stage.held);
    REQUIRE(pin_download(stage.pool, copies, 1, stage.held, &staged) == PIN_OK);
    pin_ticket_cancel(staged);
    REQUIRE(pin_ticket_wait(staged, PATIENCE_MS) == PIN_ERR_CANCELLED);
    pin_ticket_free(staged);
    REQUIRE(pin_download(stage.pool, copies, 2, stage.held, &mixed) == PIN_OK);
    pin_ticket_cancel(mixed);
    require_unfinished(mixed, 20);
    stream_release(hold);

    assert_fails(pin_ticket_wait(mixed, -1), PIN_ERR_CANCELLED, "pin_ticket_cancel()");
    assert_fails(pin_ticket_wait(mixed, 0), PIN_ERR_CANCELLED, "pin_ticket_cancel()");
    assert_int_equal(pin_ticket_bytes_done(mixed), BYTES);
    assert_true(has_pattern(block, BYTES, 1) && has_pattern(stage.host, BYTES, 2));
    pin_ticket_free(mixed);
    assert_ok(pin_free(block));
    close_scene(stage);
}

TEST(a_ticket_that_is_cancelled_halfway_is_whole_or_says_so) {
    const size_t bytes = 2 * MIB;
    scene stage = open_scene("threads=3,limit=256KiB", bytes);
    for (uint64_t seed = 0; seed < 6; seed++) {
        pin_direction direction = seed % 2 ? PIN_TO_DEVICE : PIN_TO_HOST;
        memset(stage.host, 1, bytes);
        device_write(stage.device, stage.host, bytes);
        memset(stage.host, 2, bytes);
        pin_ticket *ticket =
            new_ticket(stage.pool, direction, stage.host, stage.device, bytes, stage.moving);
        while (pin_ticket_bytes_done(ticket) == 0) {
            pin_status polled = pin_ticket_wait(ticket, 0);
            assert_true(polled == PIN_OK || polled == PIN_ERR_TIMEOUT);
        }
        pin_ticket_cancel(ticket);
        pin_status status = pin_ticket_wait(ticket, PATIENCE_MS);
        assert_int_equal(status,
                         pin_ticket_bytes_done(ticket) == bytes ? PIN_OK : PIN_ERR_CANCELLED);
        assert_int_equal(stage.pool->staging_bytes, 0);
        char last = 0;
        device_read(&last, stage.device + bytes - 1, 1);
        assert_true(status != PIN_OK || last == stage.host[bytes - 1]);
        pin_ticket_free(ticket);
    }
    close_scene(stage);
}

static void use_parents_tickets(void *argument) {
    pin_ticket **tickets = argument;
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(pin_ticket_wait(tickets[i], -1) == PIN_ERR_FORKED);
        pin_ticket_cancel(tickets[i]);
        pin_ticket_free(tickets[i]);
    }
#ifndef TESTS_ARE_SANITIZED /* TSan allows no thread in the child of a threaded process */
    static char host[BYTES];
    static char device[BYTES];
    go_there_and_back(new_pool("backend=host"), host, device, BYTES, NULL);
#endif
}

TEST(a_forked_child_frees_open_tickets_and_runs_its_own) {
#ifdef TESTS_ARE_EMULATED
    skip(); /* qemu-user can fork while another thread holds one of its own locks */
#endif
    scene stage = open_scene(NULL, 2 * BYTES);
    char *block = new_block(stage.pool, BYTES);
    fill_pattern(stage.host, BYTES, 1);
    fill_pattern(block, BYTES, 2);
    stream_hold *hold = stream_hold_back(stage.held);
    pin_ticket *tickets[] = {
        new_ticket(stage.pool, PIN_TO_DEVICE, stage.host, stage.device, BYTES, stage.held),
        new_ticket(stage.pool, PIN_TO_DEVICE, block, stage.device + BYTES, BYTES, stage.held)};
    for (int i = 0; i < 4; i++) {
        REQUIRE(run_in_child(use_parents_tickets, tickets) == 0);
    }
    stream_release(hold);
    end_ticket(tickets[0]);
    end_ticket(tickets[1]);
    assert_true(device_has_pattern(stage.device, BYTES, 1));
    assert_true(device_has_pattern(stage.device + BYTES, BYTES, 2));
    assert_ok(pin_free(block));
    close_scene(stage);
}

#define UPLOAD (2 * MIB)

static void *upload_on_held_stream(void *argument) {
    const scene *stage = argument;
    REQUIRE(pin_upload(stage->pool, &(pin_copy){stage->device, stage->host, UPLOAD}, 1, stage->held,
                       NULL) == PIN_OK);
    return NULL;
}

TEST(staging_is_bounded_and_a_held_stream_cannot_take_it_all) {
    enum {
        QUEUED = 24,
        THREADS = 32,
        TICKETS = 8
    };
    scene stage = open_scene("threads=2,limit=1GiB", UPLOAD + BYTES);
    pthread_t threads[THREADS];
    pin_ticket *tickets[TICKETS];
    fill_pattern(stage.host, UPLOAD, 1);
    uint64_t rings = stats_of(stage.pool).allocations + QUEUED + THREADS;
    stream_hold *hold = stream_hold_back(stage.held);
    for (size_t i = 0; i < TICKETS; i++) {
        tickets[i] =
            new_ticket(stage.pool, PIN_TO_DEVICE, stage.host, stage.device, BYTES, stage.held);
    }
    for (size_t i = 0; i < QUEUED; i++) {
        upload_on_held_stream(&stage);
    }
    for (size_t i = 0; i < THREADS; i++) {
        threads[i] = start_thread(upload_on_held_stream, &stage);
    }
    for (int tries = 0; stats_of(stage.pool).allocations < rings; tries++) {
        REQUIRE(tries < PATIENCE_MS);
        sleep_ms(1);
    }
    go_there_and_back(stage.pool, stage.host + UPLOAD, stage.device + UPLOAD, BYTES, stage.moving);
    pin_stats stats = stats_of(stage.pool);
    REQUIRE(stage.pool->staging_bytes > 56 * MIB && stage.pool->staging_bytes <= 64 * MIB);
#ifdef TESTS_ARE_SANITIZED /* blocks are a step larger */
    REQUIRE(stats.live_bytes + stats.pending_bytes <= 80 * MIB);
#else
    REQUIRE(stats.live_bytes + stats.pending_bytes <= 64 * MIB);
#endif
    stream_release(hold);
    for (size_t i = 0; i < THREADS; i++) {
        join_thread(threads[i]);
    }
    for (size_t i = 0; i < TICKETS; i++) {
        end_ticket(tickets[i]);
    }
    stream_sync(stage.held);
    assert_true(device_has_pattern(stage.device, UPLOAD, 1));
    close_scene(stage);
}

TEST_MAIN(RUN(copies_follow_the_streams_earlier_work),
          RUN(a_ticket_returns_at_once_and_outlives_its_stream_and_its_block),
          RUN(two_tickets_on_one_block_finish_apart),
          RUN(blocked_tickets_hold_neither_runners_nor_staging),
          RUN(a_cancelled_ticket_waits_only_for_its_pinned_ranges),
          RUN(a_ticket_that_is_cancelled_halfway_is_whole_or_says_so),
          RUN(a_forked_child_frees_open_tickets_and_runs_its_own),
          RUN(staging_is_bounded_and_a_held_stream_cannot_take_it_all))
