if(NOT TARGET pinalloc-bench)
  return()
endif()

add_executable(test_bench_lengths test_lengths.c)
target_link_libraries(test_bench_lengths PRIVATE pinalloc_bench_lengths cmocka::cmocka)
add_test(NAME bench.lengths COMMAND test_bench_lengths)

add_executable(test_bench_readback test_readback.c)
target_link_libraries(test_bench_readback PRIVATE pinalloc_bench_core cmocka::cmocka)
add_test(NAME bench.readback COMMAND test_bench_readback)

add_executable(test_bench_soak test_soak.c)
target_link_libraries(test_bench_soak PRIVATE pinalloc_bench_core cmocka::cmocka)
add_test(NAME bench.soak COMMAND test_bench_soak)

foreach(case help bad_arguments default_run json lengths data soak)
  add_test(NAME bench.command_line.${case}
           COMMAND ${CMAKE_COMMAND} -DBENCH=$<TARGET_FILE:pinalloc-bench> -DCASE=${case}
                   -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/${case}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line.cmake)
endforeach()
