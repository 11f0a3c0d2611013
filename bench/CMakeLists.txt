# The lengths parser needs nothing else, so that tests and fuzzers can link it alone.
add_library(pinalloc_bench_lengths STATIC lengths.c table.c)
target_include_directories(pinalloc_bench_lengths PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

add_library(pinalloc_bench_core STATIC
  alloc.c
  alloc_memory.c
  alloc_scaling.c
  alloc_speed.c
  bench.c
  ceilings.c
  ceilings_memory.c
  cgroup.c
  commands.c
  cost.c
  device_host.c
  disk.c
  doctor.c
  doctor_check.c
  doctor_file.c
  doctor_gpus.c
  doctor_host.c
  doctor_nvml.c
  figure.c
  file.c
  footprint.c
  idle.c
  layouts.c
  loader.c
  machine.c
  nested.c
  options.c
  pages.c
  random.c
  report.c
  segments.c
  segments_stall.c
  soak.c
  soak_check.c
  soak_fork.c
  soak_setup.c
  soak_steps.c
  sources.c
  streams_host.c
  sweep.c
  sweep_callers.c
  sweep_cores.c
  team.c
  transfer.c
  trial.c
  trial_check.c
  trial_timing.c
  warm_pages.c
  ways.c
  workload.c)
target_link_libraries(pinalloc_bench_core PUBLIC pinalloc::pinalloc pinalloc_bench_lengths
                                                 Threads::Threads m ${CMAKE_DL_LIBS})
target_compile_definitions(pinalloc_bench_core PRIVATE
                           PINALLOC_HAVE_CUDA=$<BOOL:${PINALLOC_HAVE_CUDA}>)
if(PINALLOC_HAVE_CUDA)
  target_sources(pinalloc_bench_core PRIVATE device_cuda.c doctor_cuda.c kernels_cuda.c
                                             streams_cuda.c)
  target_link_libraries(pinalloc_bench_core PRIVATE CUDA::cudart)
endif()

# Only the header: doctor loads the library at run time.
find_path(PINALLOC_NVML_INCLUDE_DIR nvml.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
          DOC "The folder of NVIDIA's nvml.h, for pinalloc-bench doctor")
if(PINALLOC_NVML_INCLUDE_DIR)
  target_include_directories(pinalloc_bench_core SYSTEM PRIVATE ${PINALLOC_NVML_INCLUDE_DIR})
  target_compile_definitions(pinalloc_bench_core PRIVATE PINALLOC_HAVE_NVML)
else()
  message(STATUS "libpinalloc: no nvml.h, so doctor will not list the processes on a GPU. "
                 "Set PINALLOC_NVML_INCLUDE_DIR to add them.")
endif()

add_executable(pinalloc-bench main.c)
target_link_libraries(pinalloc-bench PRIVATE pinalloc_bench_core)
