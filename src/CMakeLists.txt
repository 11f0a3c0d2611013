# For the shared library, and for the tests that reach its internals.
add_library(pinalloc_objects OBJECT EXCLUDE_FROM_ALL
  base/error.c base/range_tree.c base/sized.c base/text.c base/version.c
  os/access.c os/background.c os/barrier.c os/cgroup.c os/checkers.c os/clock.c os/job_history.c
  os/ledger.c os/liveness_lock.c os/machine.c os/mappings.c os/memory.c os/module.c os/mounts.c
  os/mutex.c os/numa.c os/pages.c os/residency.c os/textfile.c os/thread.c os/trace.c os/volume.c
  os/workers.c
  backend/host/host.c
  backend/open.c backend/region.c
  simd/convert.c simd/convert_loops.c simd/line_copy.c simd/permute.c simd/shuffle.c
  pipeline/chunks.c pipeline/pipeline.c
  core/heap/address_map.c core/heap/depot.c core/heap/heap.c core/heap/segment_index.c
  core/heap/span.c core/heap/tlsf.c
  core/fence/fences.c core/fence/graph_refs.c
  core/pool/accounting.c core/pool/budget.c core/pool/expandable.c core/pool/fork.c
  core/pool/oom_reason.c core/pool/options.c core/pool/placement.c core/pool/pool.c
  core/pool/quantity.c core/pool/recycle.c core/pool/registry.c core/pool/reset.c
  core/pool/scavenger.c core/pool/segments.c core/pool/tags.c core/pool/thread_cache.c
  core/block/adopt.c core/block/block.c core/block/group.c core/block/grow.c
  core/block/growth_policy.c core/block/miss.c core/block/wait.c
  core/copy/copy.c core/copy/copy_queue.c core/copy/extents.c core/copy/kernel_table.c
  core/copy/submission.c
  core/inspect/leak_check.c core/inspect/snapshot.c core/inspect/span_dump.c
  transfer/pageable.c transfer/sort.c transfer/staging.c transfer/ticket.c transfer/transfer.c
  nested/format/layout.c
  nested/plan/capacity.c nested/plan/column.c nested/plan/measure.c nested/plan/plan.c
  nested/pack/converter.c nested/pack/fill.c nested/pack/gather.c nested/pack/pack.c
  nested/pack/padding.c nested/pack/values.c nested/pack/writer.c
  nested/batch.c nested/nested.c nested/open.c nested/upload.c
  ring/consumer.c ring/producer.c ring/shared.c ring/space.c
  ring/turns.c
  file/buffers.c file/check.c file/descriptors.c file/io.c file/job.c file/open.c file/parts.c
  file/passes.c file/request.c file/routes.c file/target.c file/transfer.c)

# TLS descriptors spare the warm path two calls to __tls_get_addr, and unlike initial-exec TLS
# cannot make dlopen fail. Older glibc resolvers clobber vector registers, so the file uses none.
include(CheckCCompilerFlag)
check_c_compiler_flag("-mtls-dialect=gnu2 -mgeneral-regs-only" PINALLOC_HAVE_TLS_DESCRIPTORS)
if(PINALLOC_HAVE_TLS_DESCRIPTORS)
  set_source_files_properties(core/block/block.c PROPERTIES
    COMPILE_OPTIONS "-mtls-dialect=gnu2;-mgeneral-regs-only")
endif()

# At -O2, which distributions build with, GCC would leave these loops scalar.
set_source_files_properties(simd/convert_loops.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

set(nvidia_headers "")
if(PINALLOC_HAVE_CUDA)
  target_sources(pinalloc_objects PRIVATE
    backend/cuda/contexts.c backend/cuda/copy_kernel.c backend/cuda/driver.c backend/cuda/memory.c
    backend/cuda/open.c backend/cuda/pieces.c backend/cuda/stream.c)
  list(APPEND nvidia_headers ${PINALLOC_CUDA_HEADERS})
  find_path(PINALLOC_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${PINALLOC_CUDA_HEADERS})
  if(PINALLOC_NVTX_INCLUDE_DIR)
    list(APPEND nvidia_headers ${PINALLOC_NVTX_INCLUDE_DIR})
    set_source_files_properties(os/trace.c PROPERTIES COMPILE_DEFINITIONS PIN_HAVE_NVTX)
  else()
    message(STATUS "libpinalloc: NVTX's headers were not found, so profilers will see no ranges")
  endif()
else()
  target_sources(pinalloc_objects PRIVATE backend/cuda/absent.c)
endif()

# Only the header: the library is loaded at run time.
if(PINALLOC_HAVE_CUDA)
  find_path(PINALLOC_CUFILE_INCLUDE_DIR cufile.h HINTS ${PINALLOC_CUDA_HEADERS}
            DOC "The folder of NVIDIA's cufile.h, for GPUDirect Storage")
endif()
if(PINALLOC_HAVE_CUDA AND PINALLOC_CUFILE_INCLUDE_DIR)
  target_sources(pinalloc_objects PRIVATE backend/cuda/cufile.c)
  list(APPEND nvidia_headers ${PINALLOC_CUFILE_INCLUDE_DIR})
else()
  target_sources(pinalloc_objects PRIVATE backend/cuda/cufile_absent.c)
  if(PINALLOC_HAVE_CUDA)
    message(STATUS "libpinalloc: no cufile.h, so files will not use GPUDirect Storage. "
                   "Set PINALLOC_CUFILE_INCLUDE_DIR to add it.")
  endif()
endif()

# The static library is compiled apart, with the API hidden too, so that a shared object that embeds
# it exports nothing of ours. Sanitizer builds are only for testing, and save that time.
if(PINALLOC_SANITIZE)
  set(sources $<TARGET_OBJECTS:pinalloc_objects>)
else()
  get_target_property(sources pinalloc_objects SOURCES)
endif()
add_library(pinalloc_static STATIC ${sources})
target_compile_definitions(pinalloc_static PRIVATE PIN_API=)
set_target_properties(pinalloc_static PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # one entry a file
foreach(target pinalloc_objects pinalloc_static)
  target_include_directories(${target} PRIVATE . ../include)
  target_include_directories(${target} SYSTEM PRIVATE ${nvidia_headers})
  target_compile_options(${target} PRIVATE -fno-plt -fno-semantic-interposition)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
endforeach()

if(pinalloc IN_LIST PINALLOC_LIBRARIES)
  add_library(pinalloc SHARED $<TARGET_OBJECTS:pinalloc_objects>)
  add_library(pinalloc::pinalloc ALIAS pinalloc)
  set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/pinalloc.map)
  set_target_properties(pinalloc PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${version_script})
  # nodelete: workers, thread-exit hooks and graph callbacks all run our code after a dlclose.
  target_link_options(pinalloc PRIVATE
    LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:--as-needed)
  set(libraries pinalloc pinalloc_static)
else()
  add_library(pinalloc ALIAS pinalloc_static)
  add_library(pinalloc::pinalloc ALIAS pinalloc_static)
  set(libraries pinalloc_static)
endif()
add_library(pinalloc::pinalloc_static ALIAS pinalloc_static)
if(NOT pinalloc_static IN_LIST PINALLOC_LIBRARIES)
  set_target_properties(pinalloc_static PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

foreach(library IN LISTS libraries)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME pinalloc)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
