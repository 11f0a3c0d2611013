// Bytes reach the device and come back.
#include <vector>

#include "cpp/testing.hpp"

TEST(a_vector_goes_up_and_a_buffer_comes_down) {
    const test_device device(MIB);
    std::vector<char, pinalloc::allocator<char>> up(MIB);
    pinalloc::buffer<> down(MIB);
    fill_pattern(up.data(), MIB, 1);
    pinalloc::copy_to_device(device.memory, up.data(), MIB, device.stream);
    pinalloc::copy_to_host(down.data(), device.memory, MIB, device.stream);
    pinalloc::wait(down.data());
    assert_true(has_pattern(down.data(), MIB, 1));
}

TEST(many_ranges_go_both_ways) {
    const test_device device(2 * KIB);
    pinalloc::buffer<> up(2 * KIB);
    pinalloc::buffer<> down(2 * KIB);
    fill_pattern(up.data(), 2 * KIB, 2);
    pinalloc::copy_many({{device.memory + KIB, &up[0], KIB}, {device.memory, &up[KIB], KIB}},
                        PIN_TO_DEVICE, device.stream);
    const std::vector<pin_copy> back = {{&down[0], device.memory + KIB, KIB},
                                        {&down[KIB], device.memory, KIB}};
    pinalloc::copy_many(back, PIN_TO_HOST, device.stream);
    pinalloc::wait(down.data());
    assert_true(has_pattern(down.data(), 2 * KIB, 2));
}

TEST(an_empty_buffer_needs_no_special_case) {
    const test_device device(1);
    const pinalloc::buffer<> none(0);
    pinalloc::copy_to_device(device.memory, none.data(), none.size_bytes(), device.stream);
    pinalloc::copy_many(std::vector<pin_copy>(), PIN_TO_DEVICE, device.stream);
    pinalloc::fence(none.data(), device.stream);
    pinalloc::wait(none.data());
    assert_true(pinalloc::wait_for(none.data(), std::chrono::seconds(0)));
}

TEST(foreign_memory_is_refused) {
    const test_device device(8);
    char local[8] = {};
    const pin_status unknown = PIN_ERR_UNKNOWN_POINTER;
    const pin_copy copy = {device.memory, local, 8};
    assert_throws(pinalloc::copy_to_device(device.memory, local, 8, device.stream), unknown, "");
    assert_throws(pinalloc::copy_to_host(local, device.memory, 8, device.stream), unknown, "");
    assert_throws(pinalloc::copy_many(copy, PIN_TO_DEVICE, device.stream), unknown, "");
    assert_throws(pinalloc::fence(local, device.stream), unknown, "");
    assert_throws(pinalloc::wait(local), unknown, "");
    assert_throws(pinalloc::wait_for(local, std::chrono::seconds(1)), unknown, "");
}

TEST_MAIN(RUN(a_vector_goes_up_and_a_buffer_comes_down), RUN(many_ranges_go_both_ways),
          RUN(an_empty_buffer_needs_no_special_case), RUN(foreign_memory_is_refused))
