/* Green contexts, and contexts from cuCtxCreate. */
#include "core/pool/pool_state.h"
#include "support/cuda_check.h"
#include "support/driver.h"
#include "support/testing.h"

#define BYTES (4 * KIB)

static void skip_without_green_contexts(void) {
    if (!can_make_green_contexts()) {
        skip();
    }
}

/* Destroying a green context does not wait, so the copy runs after it is gone. */
static void outlive_green_context(bool on_null_stream) {
    pin_pool *pool = new_pool(NULL);
    char *device = device_alloc(BYTES);
    for (uint64_t round = 1; round <= 2; round++) {
        char *block = new_block(pool, BYTES);
        fill_pattern(block, BYTES, round);
        test_context green = context_create(true);
        pin_stream stream = on_null_stream ? NULL : context_stream_create(green);
        if (on_null_stream) {
            context_push(green);
        }
        stream_hold *hold = stream_hold_back(stream);
        pin_copy halves[] = {{device + BYTES / 2, block + BYTES / 2, BYTES / 2},
                             {device, block, BYTES / 2}};
        assert_ok(pin_copy_many(halves, 2, PIN_TO_DEVICE, stream));
        if (on_null_stream) {
            context_pop();
        } else {
            context_stream_destroy(stream);
        }
        context_destroy(green);
        assert_fails(pin_wait(block, 0), PIN_ERR_TIMEOUT, "");
        assert_ok(pin_free(block));
        char *next = memset(new_block(pool, BYTES), 0, BYTES);
        assert_ptr_not_equal(next, block);
        assert_ok(pin_free(next));

        stream_release(hold);
        assert_eventually(stats_of(pool).pending_bytes == 0);
        assert_int_equal(stats_of(pool).lost_bytes, 0);
        assert_true(device_has_pattern(device, BYTES, round));
    }
    end_pool(pool);
    device_free(device);
}

TEST(the_blocks_of_a_destroyed_green_context_come_back) {
    if (destroying_a_stream_waits()) {
        skip();
    }
    skip_without_green_contexts();
    outlive_green_context(false);
    outlive_green_context(true);
}

static pin_stream_scope scope_of(const pin_backend *backend, pin_stream stream) {
    pin_stream_scope scope;
    assert_ok(backend->ops->enter(backend, stream, &scope));
    backend->ops->leave(&scope);
    return scope;
}

/* If they shared a queue of fences, one stream's end would vouch for the other's copies. */
TEST(a_green_context_has_its_own_null_stream_and_no_per_thread_one) {
    skip_without_green_contexts();
    pin_pool *pool = new_pool(NULL);
    char *block = new_block(pool, BYTES);
    char *device = device_alloc(BYTES);
    pin_stream_scope primary = scope_of(&pool->backend, NULL);
    test_context green = context_create(true);
    context_push(green);
    assert_int_not_equal(scope_of(&pool->backend, NULL).id, primary.id);
    assert_int_equal(scope_of(&pool->backend, NULL).context.id, primary.context.id);
    assert_int_equal(scope_of(&pool->backend, PIN_NO_STREAM).context.id, primary.context.id);
    assert_fails(pin_copy_to_device(device, block, BYTES, cudaStreamPerThread), PIN_ERR_INVALID,
                 "has no cudaStreamPerThread");
    assert_ok(pin_file_register_buffer(pool, device, BYTES));
    assert_ok(pin_file_deregister_buffer(device));
    context_pop();
    context_destroy(green);
    assert_ok(pin_free(block));
    end_pool(pool);
    device_free(device);
}

typedef enum meeting {
    CURRENT_AT_THE_WAIT,
    CURRENT_AT_A_PIN,
    OWNS_A_FENCED_STREAM,
    NEVER_MET
} meeting;

static void *free_block(void *block) {
    REQUIRE(pin_free(block) == PIN_OK);
    return NULL;
}

static void *wait_for_block(void *block) {
    REQUIRE(pin_wait(block, -1) == PIN_OK);
    return NULL;
}

static void free_under_copy_in(bool green, meeting how) {
    pin_pool *pool = new_pool("free=sync");
    char *block = how != CURRENT_AT_A_PIN ? new_block(pool, BYTES) : NULL;
    test_context context = context_create(green);
    pin_stream stream = context_stream_create(context);
    /* The first hold registers its word, which must outlive the context. */
    stream_release(stream_hold_back(NULL));
    if (how == OWNS_A_FENCED_STREAM) {
        assert_ok(pin_fence(block, stream));
        join_thread(start_thread(wait_for_block, block));
    }
    context_push(context);
    block = block != NULL ? block : new_block(pool, BYTES);
    char *device = device_alloc(BYTES);
    fill_pattern(block, BYTES, 1);
    stream_hold *hold = stream_hold_back(stream);
    CUDA_OK(cudaMemcpyAsync(device, block, BYTES, cudaMemcpyHostToDevice, stream));
    pthread_t releaser = start_thread(stream_release_soon, hold);
    if (how == CURRENT_AT_THE_WAIT) {
        assert_ok(pin_free(block));
    } else {
        join_thread(start_thread(free_block, block));
    }
    char *same = memset(new_block(pool, BYTES), 0, BYTES);
    join_thread(releaser);
    stream_sync(stream);
    assert_ptr_equal(same, block);
    CUDA_OK(cudaMemcpyAsync(same, device, BYTES, cudaMemcpyDeviceToHost, stream));
    stream_sync(stream);
    assert_true(has_pattern(same, BYTES, 1));
    device_free(device);
    context_pop();
    context_stream_destroy(stream);
    context_destroy(context);
    assert_ok(pin_free(same));
    end_pool(pool);
}

TEST(a_sync_free_waits_for_created_contexts) {
    free_under_copy_in(false, CURRENT_AT_THE_WAIT);
    free_under_copy_in(false, CURRENT_AT_A_PIN);
    free_under_copy_in(false, OWNS_A_FENCED_STREAM);
}

TEST(a_sync_free_waits_for_green_contexts) {
    skip_without_green_contexts();
    free_under_copy_in(true, CURRENT_AT_THE_WAIT);
    free_under_copy_in(true, NEVER_MET);
}

static void *wait_for_devices(void *pool) {
    REQUIRE(pin_wait_for_devices(pool) == PIN_OK);
    return NULL;
}

TEST(the_wait_ruins_no_capture_in_them) {
    pin_pool *pool = new_pool(NULL);
    for (int green = 0; green < (can_make_green_contexts() ? 2 : 1); green++) {
        test_context context = context_create(green);
        pin_stream stream = context_stream_create(context);
        cudaGraph_t graph = NULL;
        context_push(context);
        CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        assert_ok(pin_wait_for_devices(pool));
        join_thread(start_thread(wait_for_devices, pool));
        assert_int_equal(cudaStreamEndCapture(stream, &graph), cudaSuccess);
        CUDA_OK(cudaGraphDestroy(graph));
        context_pop();
        context_stream_destroy(stream);
        context_destroy(context);
    }
    end_pool(pool);
}

/* The fake aborts on any use of its handle or its events. */
TEST(a_pool_outlives_a_created_context) {
    pin_pool *pool = new_pool(NULL);
    char *block = new_block(pool, BYTES);
    for (int round = 0; round < 2; round++) {
        test_context context = context_create(false);
        pin_stream stream = context_stream_create(context);
        stream_hold *hold = stream_hold_back(stream);
        assert_ok(pin_fence(block, stream));
        assert_fails(pin_wait(block, 0), PIN_ERR_TIMEOUT, "");
        stream_release(hold);
        assert_ok(pin_wait(block, -1));
        context_stream_destroy(stream);
        context_destroy(context);
    }
    assert_ok(pin_wait_for_devices(pool));
    assert_ok(pin_free(block));
    end_pool(pool);
}

TEST_MAIN(RUN(the_blocks_of_a_destroyed_green_context_come_back),
          RUN(a_green_context_has_its_own_null_stream_and_no_per_thread_one),
          RUN(a_sync_free_waits_for_created_contexts), RUN(a_sync_free_waits_for_green_contexts),
          RUN(the_wait_ruins_no_capture_in_them), RUN(a_pool_outlives_a_created_context))
