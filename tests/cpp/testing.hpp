// The C test support, and assertions about exceptions. Include it last: CMocka's macros have
// common names.
#ifndef TESTS_CPP_TESTING_HPP
#define TESTS_CPP_TESTING_HPP

#include <pinalloc/pinalloc.hpp>

#define _Static_assert static_assert // NOLINT(bugprone-reserved-identifier): the C11 spelling
extern "C" {
#include "support/testing.h"
}

// The expression must throw something that is both a `Standard` and a pinalloc::error, with this
// status and `text` in its message.
#define assert_throws_as(Standard, expression, status, text)                                       \
    check_thrown<Standard>([&] { static_cast<void>(expression); }, status, text, __FILE__, __LINE__)
#define assert_throws(expression, status, text)                                                    \
    assert_throws_as(std::exception, expression, status, text)

template <class Standard, class Call>
void check_thrown(Call call, pin_status wanted, const char *text, const char *file, int line) {
    bool right = false;
    try {
        call();
        print_error("nothing was thrown\n");
    } catch (const Standard &thrown) {
        const auto *ours = dynamic_cast<const pinalloc::error *>(&thrown);
        right =
            ours != nullptr && ours->status() == wanted && strstr(thrown.what(), text) != nullptr;
        if (!right) {
            print_error("wanted %s \"%s\", got \"%s\"\n", pin_status_name(wanted), text,
                        thrown.what());
        }
    }
    if (!right) {
        _fail(file, line); // it jumps, so not from inside the handler
    }
}

// Null unless the address is in a live block.
inline pin_pool *pool_of(const void *inside_block) {
    pin_block info = PIN_BLOCK_INIT;
    return pin_block_info(inside_block, &info) == PIN_OK ? info.pool : nullptr;
}

inline bool is_aligned(const void *pointer, size_t alignment) {
    return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

// Device memory and a stream, for the length of a test.
struct test_device {
    explicit test_device(size_t bytes) : memory(static_cast<char *>(device_alloc(bytes))) {}
    test_device(const test_device &) = delete;
    test_device &operator=(const test_device &) = delete;
    ~test_device() {
        stream_sync(stream);
        stream_destroy(stream);
        device_free(memory);
    }

    // NOLINTBEGIN(misc-non-private-member-variables-in-classes)
    char *const memory;
    pin_stream stream = stream_create();
    // NOLINTEND(misc-non-private-member-variables-in-classes)
};

#endif
