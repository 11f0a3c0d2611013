# The lengths parser needs nothing else, so that tests and fuzzers can link it alone.
add_library(pinalloc_bench_lengths STATIC lengths.c table.c)
target_include_directories(pinalloc_bench_lengths PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_library(pinalloc_bench_core STATIC
  alloc.c
  alloc_memory.c
  alloc_scaling.c
  alloc_speed.c
  bench.c
  commands.c
  device_host.c
  figure.c
  machine.c
  nested.c
  options.c
  random.c
  report.c
  soak.c
  soak_check.c
  soak_fork.c
  soak_setup.c
  soak_steps.c
  sources.c
  streams_host.c
  transfer.c
  trial.c
  ways.c
  workload.c)
target_link_libraries(pinalloc_bench_core PUBLIC pinalloc::pinalloc pinalloc_bench_lengths
                                                 Threads::Threads m)
target_compile_definitions(pinalloc_bench_core PRIVATE
                           PINALLOC_HAVE_CUDA=$<BOOL:${PINALLOC_HAVE_CUDA}>)
if(PINALLOC_HAVE_CUDA)
  target_sources(pinalloc_bench_core PRIVATE device_cuda.c streams_cuda.c)
  target_link_libraries(pinalloc_bench_core PRIVATE CUDA::cudart)
endif()

add_executable(pinalloc-bench main.c)
target_link_libraries(pinalloc-bench PRIVATE pinalloc_bench_core)
