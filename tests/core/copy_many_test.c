/* Lists of copies move the right bytes, and bad ones move none. */
#include "support/testing.h"

#define BLOCKS 40
#define BLOCK_BYTES (16 * KIB)
#define BYTES (BLOCKS * BLOCK_BYTES)

typedef struct scene {
    pin_pool *pools[2];
    char *blocks[BLOCKS];
    char *device;
    pin_copy copies[BYTES / 64];
    size_t count;
} scene;

/* Cuts every block into pieces, of which most follow the one before and some swap places. */
static void cut(scene *stage, uint64_t *seed, pin_direction direction) {
    stage->count = 0;
    for (size_t at = 0, bytes = 0; at < BYTES; at += bytes) {
        bytes = pin_min(random_below(seed, 8) ? 64 + random_size(seed, 2000) : 0,
                        BLOCK_BYTES - at % BLOCK_BYTES);
        char *host = stage->blocks[at / BLOCK_BYTES] + at % BLOCK_BYTES;
        pin_copy copy = direction == PIN_TO_DEVICE ? (pin_copy){stage->device + at, host, bytes}
                                                   : (pin_copy){host, stage->device + at, bytes};
        size_t place = random_below(seed, 3) ? stage->count : random_below(seed, stage->count + 1);
        stage->copies[stage->count++] = stage->copies[place];
        stage->copies[place] = copy;
    }
}

TEST(random_lists_arrive_both_ways) {
    static scene stage;
    static char expected[BYTES];
    stage = (scene){{new_pool(NULL), new_pool("expandable=on,limit=1GiB")},
                    .device = device_alloc(BYTES)};
    pin_stream streams[] = {stream_create(), NULL};
    for (size_t i = 0; i < BLOCKS; i++) {
        stage.blocks[i] = new_block(stage.pools[i % 2], BLOCK_BYTES);
    }
    for (uint64_t round = 0, seed = 1; round < 8; round++) {
        pin_stream stream = streams[round % 2];
        fill_pattern(expected, BYTES, round);
        for (size_t i = 0; i < BLOCKS; i++) {
            memcpy(stage.blocks[i], expected + i * BLOCK_BYTES, BLOCK_BYTES);
        }
        cut(&stage, &seed, PIN_TO_DEVICE);
        assert_ok(pin_copy_many(stage.copies, stage.count, PIN_TO_DEVICE, stream));
        for (size_t i = 0; i < BLOCKS; i++) {
            assert_ok(pin_wait(stage.blocks[i], -1));
            memset(stage.blocks[i], 0, BLOCK_BYTES);
        }
        assert_true(device_has_pattern(stage.device, BYTES, round));

        cut(&stage, &seed, PIN_TO_HOST);
        assert_ok(pin_copy_many(stage.copies, stage.count, PIN_TO_HOST, stream));
        for (size_t i = 0; i < BLOCKS; i++) {
            assert_ok(pin_wait(stage.blocks[i], -1));
            assert_memory_equal(stage.blocks[i], expected + i * BLOCK_BYTES, BLOCK_BYTES);
        }
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        assert_ok(pin_free(stage.blocks[i]));
    }
    end_pool(stage.pools[0]);
    end_pool(stage.pools[1]);
    stream_destroy(streams[0]);
    device_free(stage.device);
}

/* The driver puts buffers of this size side by side. */
TEST(neighbouring_device_buffers_each_get_their_part) {
    char *block = new_block(NULL, 8 * MIB);
    pin_stream stream = stream_create();
    pin_copy copies[4];
    for (size_t i = 0; i < 4; i++) {
        fill_pattern(block + i * 2 * MIB, 2 * MIB, i);
        copies[i] = (pin_copy){device_alloc(2 * MIB), block + i * 2 * MIB, 2 * MIB};
    }
    assert_ok(pin_copy_many(copies, 4, PIN_TO_DEVICE, stream));
    assert_ok(pin_wait(block, -1));
    for (size_t i = 0; i < 4; i++) {
        assert_true(device_has_pattern(copies[i].to, 2 * MIB, i));
        device_free(copies[i].to);
    }
    assert_ok(pin_free(block));
    stream_destroy(stream);
}

TEST(a_bad_copy_is_named_before_any_is_queued) {
    char *block = memset(new_block(NULL, 256), 1, 256);
    char *device = device_alloc(256);
    char outside[256];
    fill_pattern(outside, 256, 3);
    device_write(device, outside, 256);
    pin_stream stream = stream_create();
    pin_copy copies[] = {{NULL, NULL, 0}, {device, block, 64}, {device + 64, outside, 64}};
    assert_fails(pin_copy_many(copies, 3, PIN_TO_DEVICE, stream), PIN_ERR_UNKNOWN_POINTER,
                 "copy 2: ");
    copies[2].from = block + 200;
    assert_fails(pin_copy_many(copies, 3, PIN_TO_DEVICE, stream), PIN_ERR_INVALID,
                 "copy 2: a copy of 64 bytes at offset 200 runs off");
    copies[2] = (pin_copy){NULL, block, 1};
    assert_fails(pin_copy_many(copies, 3, PIN_TO_DEVICE, stream), PIN_ERR_INVALID,
                 "copy 2: cannot copy 1 bytes: `device` is NULL");
    assert_fails(pin_copy_many(copies, 2, PIN_TO_HOST, stream), PIN_ERR_UNKNOWN_POINTER,
                 "copy 1: ");
    assert_fails(pin_copy_many(copies, 2, (pin_direction)2, stream), PIN_ERR_INVALID,
                 "direction 2");
    assert_fails(pin_copy_many(NULL, 2, PIN_TO_HOST, stream), PIN_ERR_INVALID, "`copies` is NULL");
    assert_ok(pin_copy_many(NULL, 0, PIN_TO_HOST, stream));
    assert_ok(pin_copy_many(copies, 1, PIN_TO_HOST, stream));
    stream_sync(stream);
    assert_true(device_has_pattern(device, 256, 3));
    assert_ok(pin_free(block));
    stream_destroy(stream);
    device_free(device);
}

TEST_MAIN(RUN(random_lists_arrive_both_ways), RUN(neighbouring_device_buffers_each_get_their_part),
          RUN(a_bad_copy_is_named_before_any_is_queued))
