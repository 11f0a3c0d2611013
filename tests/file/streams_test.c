/* Files beside streams, graphs and memory that only CUDA knows. */
#include "file/samples.h"
#include "support/cuda_check.h"

#include <errno.h>
#include <sys/mman.h>

TEST(a_call_follows_the_stream_s_earlier_work) {
    sample_file sample = sample_file_create(MIB, NULL);
    pin_file *file = sample_file_open(&sample, READ_WRITE | PIN_FILE_DIRECT);
    sample_file_exercise(&sample, file, sample.device, 4);

    /* The write must see the upload, and the read must not spoil it. */
    for (int writing = 0; writing <= 1; writing++) {
        fill_pattern(sample.pinned, MIB, (uint64_t)writing);
        pthread_t releaser = start_thread(stream_release_soon, stream_hold_back(sample.stream));
        assert_ok(pin_copy_to_device(sample.device, sample.pinned, MIB, sample.stream));
        if (writing) {
            assert_ok(pin_file_write(file, sample.device, MIB, 0, sample.stream, NULL));
            fill_pattern(sample.content, MIB, 1);
        } else {
            assert_ok(pin_file_read(file, sample.pinned, MIB, 0, sample.stream, NULL));
        }
        join_thread(releaser);
        stream_sync(sample.stream);
        assert_true(device_has_pattern(sample.device, MIB, (uint64_t)writing));
    }
    assert_true(sample_file_is_intact(&sample));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST(another_stream_holds_nothing_up) {
    sample_file sample = sample_file_create(MIB, "free=sync");
    pin_file *file = sample_file_open(&sample, PIN_FILE_READ);
    assert_ok(pin_file_read(file, sample.device, MIB - 1, 1, sample.stream, NULL));
    pin_stream other = stream_create();
    stream_hold *hold = stream_hold_back(other);
    assert_ok(pin_file_read(file, sample.device, MIB - 1, 0, sample.stream, NULL));
    stream_release(hold);
    stream_sync(other);
    stream_destroy(other);
    assert_true(sample_file_arrived(&sample, sample.device, 0, MIB - 1));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST(a_capture_survives_files) {
    sample_file sample = sample_file_create(MIB, NULL);
    pin_stream capturing = stream_create();
    CUDA_OK(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal));
    pin_file *file = sample_file_open(&sample, PIN_FILE_READ | PIN_FILE_DIRECT);
    assert_ok(pin_file_register_buffer(sample.pool, sample.device, MIB));
    assert_fails(pin_file_read(file, sample.device, MIB, 0, capturing, NULL), PIN_ERR_INVALID,
                 "captures a graph");
    assert_ok(pin_file_read(file, sample.device, MIB, 0, sample.stream, NULL));
    assert_ok(pin_file_deregister_buffer(sample.device));
    assert_ok(pin_file_close(file));
    cudaGraph_t graph = NULL;
    assert_int_equal(cudaStreamEndCapture(capturing, &graph), cudaSuccess);
    CUDA_OK(cudaGraphDestroy(graph));
    stream_destroy(capturing);
    assert_true(sample_file_arrived(&sample, sample.device, 0, MIB));
    sample_file_destroy(&sample);
}

TEST(memory_that_somebody_else_pinned_is_read_in_place) {
    sample_file sample = sample_file_create(MIB, NULL);
    pin_file *file = sample_file_open(&sample, READ_WRITE | PIN_FILE_DIRECT);
    CUDA_OK(cudaHostRegister(sample.pageable, MIB, cudaHostRegisterDefault));
    assert_true(sample_file_exercise(&sample, file, sample.pageable, 10) &
                1U << PIN_ROUTE_IN_PLACE);
    CUDA_OK(cudaHostUnregister(sample.pageable));
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST(an_address_of_nothing_is_an_error) {
    sample_file sample = sample_file_create(MIB, NULL);
    pin_file *file = sample_file_open(&sample, PIN_FILE_READ | PIN_FILE_DIRECT);
    char *nothing = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_fails(pin_file_read(file, nothing, MIB, 0, NULL, NULL), PIN_ERR_IO,
                 "neither the device's");
    assert_int_equal(errno, EFAULT);
    assert_fails(pin_file_read(file, nothing + 1, MIB / 2, 0, NULL, NULL),
                 sample_file_allows_direct(&sample) ? PIN_ERR_INVALID : PIN_ERR_IO, "by the host");
    munmap(nothing, MIB);
    assert_int_equal(cudaGetLastError(), cudaSuccess);
    assert_ok(pin_file_close(file));
    sample_file_destroy(&sample);
}

TEST_MAIN(RUN(a_capture_survives_files), RUN(a_call_follows_the_stream_s_earlier_work),
          RUN(another_stream_holds_nothing_up),
          RUN(memory_that_somebody_else_pinned_is_read_in_place),
          RUN(an_address_of_nothing_is_an_error))
