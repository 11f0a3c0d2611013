// The standard allocator and the memory resource, under the standard containers.
#include <deque>
#include <list>
#include <vector>

#include "cpp/testing.hpp"

template <class T> using pinned_vector = std::vector<T, pinalloc::allocator<T>>;

static_assert(std::is_nothrow_move_assignable_v<pinned_vector<int>>);
static_assert(std::is_convertible_v<pinalloc::allocator<void>, pinalloc::allocator<int>>);
static_assert(!std::is_constructible_v<pinalloc::allocator<int>, pinalloc::pool>);
static_assert(!std::is_constructible_v<pinalloc::memory_resource, pinalloc::pool>);

// The element type may be incomplete, as with std::allocator.
struct tree {
    pinned_vector<tree> children;
};

struct alignas(4096) page {
    char first;
};

TEST(containers_live_in_their_pool_and_return_everything) {
    pinalloc::pool pool("");
    {
        pinned_vector<int> vector(pool);
        std::list<int, pinalloc::allocator<int>> list(pool);
        std::deque<int, pinalloc::allocator<int>> deque(pool);
        for (int i = 0; i < 1000; i++) {
            vector.push_back(i); // NOLINT(performance-inefficient-vector-operation): to regrow
            list.push_back(i);
            deque.push_back(i);
        }
        const auto shared = std::allocate_shared<int>(pinalloc::allocator<void>(pool), 999);
        for (const int *last : {&vector.back(), &list.back(), &deque.back(), shared.get()}) {
            assert_int_equal(*last, 999);
            assert_ptr_equal(pool_of(last), pool.get());
        }
    }
    assert_int_equal(pool.stats().live_bytes, 0);
}

TEST(allocators_are_equal_when_their_pools_are) {
    const pinalloc::pool one("");
    const pinalloc::pool other("");
    const pinalloc::allocator<int> ints(one);
    assert_true(ints == pinalloc::allocator<char>(ints));
    assert_true(ints == pinalloc::allocator<int>(one.get()));
    assert_true(ints != pinalloc::allocator<int>(other));
    assert_true(ints != pinalloc::allocator<int>());
    assert_true(pinalloc::allocator<int>() == pinalloc::allocator<char>());
}

TEST(moves_and_swaps_take_the_pool_along_and_assigned_copies_do_not) {
    const pinalloc::pool one("");
    const pinalloc::pool other("");
    pinned_vector<int> source(100, 7, one);
    const int *block = source.data();

    assert_ptr_equal(pool_of(pinned_vector<int>(source).data()), one.get());
    pinned_vector<int> copy(other);
    copy = source;
    assert_ptr_equal(pool_of(copy.data()), other.get());

    pinned_vector<int> target(5, 0, other);
    target = std::move(source);
    assert_ptr_equal(target.data(), block);
    assert_ptr_equal(target.get_allocator().pool(), one.get());

    target.swap(copy);
    assert_ptr_equal(copy.data(), block);
    assert_ptr_equal(copy.get_allocator().pool(), one.get());
    assert_ptr_equal(target.get_allocator().pool(), other.get());
}

TEST(over_aligned_types_are_aligned) {
    const pinalloc::pool pool("");
    const pinalloc::buffer<> in_the_way(pool, 64);
    for (size_t count = 1; count < 20; count++) {
        assert_true(is_aligned(pinned_vector<page>(count, pool).data(), alignof(page)));
    }
}

TEST(zero_elements_take_nothing) {
    const pinalloc::pool pool("");
    const pinalloc::allocator<page> pages(pool);
    page *none = pages.allocate(0);
    assert_null(none);
    pages.deallocate(none, 0);
    assert_int_equal(pool.stats().allocations, 0);
}

TEST(too_many_elements_are_a_bad_alloc) {
    const pinalloc::pool pool("limit=4MiB");
    const pinalloc::allocator<int64_t> words(pool);
    assert_throws_as(std::bad_array_new_length, words.allocate(SIZE_MAX / 8 + 2), PIN_ERR_OVERFLOW,
                     "2305843009213693953 elements");
    assert_throws_as(std::bad_array_new_length, words.allocate(SIZE_MAX / 8), PIN_ERR_OVERFLOW,
                     "no address space");

    pinned_vector<int64_t> kept(3, 7, words);
    assert_throws_as(std::bad_alloc, kept.resize(MIB), PIN_ERR_OUT_OF_MEMORY, "8 MiB");
    assert_true(kept == pinned_vector<int64_t>(3, 7));
}

TEST(a_resource_serves_nested_containers) {
    const pinalloc::pool pool("");
    pinalloc::memory_resource resource(pool);
    assert_ptr_equal(resource.pool(), pool.get());
    {
        std::pmr::vector<std::pmr::string> texts(&resource);
        texts.emplace_back(size_t{1000}, 'x');
        assert_ptr_equal(pool_of(texts.data()), pool.get());
        assert_ptr_equal(pool_of(texts[0].data()), pool.get());

        std::pmr::monotonic_buffer_resource arena(&resource);
        assert_ptr_equal(pool_of(arena.allocate(100)), pool.get());
    }
    assert_int_equal(pool.stats().live_bytes, 0);
}

TEST(a_resource_gives_distinct_aligned_blocks_for_zero_bytes) {
    pinalloc::memory_resource resource;
    for (size_t alignment = 1; alignment <= MIB; alignment *= 2) {
        void *first = resource.allocate(0, alignment);
        void *second = resource.allocate(0, alignment);
        assert_true(first != second && pool_of(first) != nullptr && pool_of(second) != nullptr);
        assert_true(is_aligned(first, alignment) && is_aligned(second, alignment));
        resource.deallocate(first, 0, alignment);
        resource.deallocate(second, 0, alignment);
    }
}

TEST(a_resource_equals_only_itself_and_fails_as_bad_alloc) {
    const pinalloc::pool pool("limit=4MiB");
    pinalloc::memory_resource resource(pool);
    assert_true(resource.is_equal(resource));
    assert_false(resource.is_equal(pinalloc::memory_resource()));
    assert_false(resource.is_equal(*std::pmr::new_delete_resource()));
    assert_throws_as(std::bad_alloc, resource.allocate(8 * MIB), PIN_ERR_OUT_OF_MEMORY, "8 MiB");
    assert_throws_as(std::bad_alloc, resource.allocate(PTRDIFF_MAX), PIN_ERR_OVERFLOW, "");
}

TEST_MAIN(RUN(containers_live_in_their_pool_and_return_everything),
          RUN(allocators_are_equal_when_their_pools_are),
          RUN(moves_and_swaps_take_the_pool_along_and_assigned_copies_do_not),
          RUN(over_aligned_types_are_aligned), RUN(zero_elements_take_nothing),
          RUN(too_many_elements_are_a_bad_alloc), RUN(a_resource_serves_nested_containers),
          RUN(a_resource_gives_distinct_aligned_blocks_for_zero_bytes),
          RUN(a_resource_equals_only_itself_and_fails_as_bad_alloc))
