// The header as C++20, with spans and rewritten comparisons.
#include <span>
#include <vector>

#include "cpp/testing.hpp"

template class pinalloc::buffer<float>;
template class pinalloc::allocator<float>;

TEST(spans_go_in_and_come_out) {
    pinalloc::buffer<int32_t> numbers(3);
    const std::span<int32_t> span(numbers);
    std::fill(span.begin(), span.end(), 7);
    const auto length = static_cast<int64_t>(span.size());
    const pin_tensor item = {.data = span.data(), .shape = &length, .strides = nullptr};
    const std::vector<pin_field> fields(3, field_of(PIN_INT32, 1, PIN_JAGGED, &item, 1));
    const pinalloc::batch batch = pinalloc::nested(nullptr, std::span(fields).first(2));
    assert_int_equal(batch.field_count(), 2);
    assert_memory_equal(batch.view(1).values, numbers.data(), 3 * sizeof(int32_t));
}

TEST(allocators_compare_without_ambiguity) {
    const pinalloc::pool pool("");
    const std::vector<int, pinalloc::allocator<int>> numbers(3, pool);
    assert_true(numbers.get_allocator() == pinalloc::allocator<char>(pool));
    assert_true(numbers.get_allocator() != pinalloc::allocator<int>());
}

TEST_MAIN(RUN(spans_go_in_and_come_out), RUN(allocators_compare_without_ambiguity))
