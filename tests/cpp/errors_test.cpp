// Which handlers catch a failure, and what they learn.
#include <optional>

#include "cpp/testing.hpp"

static_assert(std::is_nothrow_copy_constructible_v<pinalloc::error>);

template <class Handled, class Call> static bool is_caught_as(Call call) {
    try {
        call();
    } catch (const Handled &) {
        return true;
    } catch (...) {
        return false;
    }
    return false;
}

TEST(out_of_memory_reaches_every_kind_of_handler) {
    pinalloc::pool pool("limit=4MiB");
    auto exceed = [&] { return pinalloc::buffer<>(pool, 8 * MIB); };
    assert_true(is_caught_as<std::bad_alloc>(exceed));
    assert_true(is_caught_as<std::exception>(exceed));
    assert_true(is_caught_as<pinalloc::error>(exceed));
    assert_throws_as(std::bad_alloc, exceed(), PIN_ERR_OUT_OF_MEMORY, "8 MiB");
    assert_int_equal(pinalloc::buffer<>(pool, MIB).size(), MIB);
}

TEST(other_failures_are_no_bad_alloc) {
    auto misspell = [] { return pinalloc::pool("limt=1GiB"); };
    assert_false(is_caught_as<std::bad_alloc>(misspell));
    assert_true(is_caught_as<pinalloc::error>(misspell));
    assert_throws(misspell(), PIN_ERR_INVALID, "limt");
}

TEST(the_message_is_whole_and_outlasts_later_failures) {
    pinalloc::pool pool("limit=4MiB");
    void *block = nullptr;
    const pin_status status = pin_alloc(pool, 8 * MIB, &block);
    const std::string message = pin_last_error();
    std::optional<pinalloc::error> kept;
    try {
        pinalloc::check(status);
    } catch (const pinalloc::error &error) {
        kept = error;
    }
    assert_fails(pin_free(&block), PIN_ERR_UNKNOWN_POINTER, "no live block");
    assert_true(kept.has_value());
    assert_int_equal(kept->status(), PIN_ERR_OUT_OF_MEMORY);
    assert_string_equal(kept->what(), message.c_str());
}

TEST(check_serves_any_c_call) {
    int local = 0;
    assert_throws(pinalloc::check(pin_unregister(&local)), PIN_ERR_UNKNOWN_POINTER, "");
    assert_false(is_caught_as<std::exception>([] { pinalloc::check(pin_free(nullptr)); }));
}

TEST_MAIN(RUN(out_of_memory_reaches_every_kind_of_handler), RUN(other_failures_are_no_bad_alloc),
          RUN(the_message_is_whole_and_outlasts_later_failures), RUN(check_serves_any_c_call))
