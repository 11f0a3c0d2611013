# Each target is a test that replays corpus/NAME, so a finding is kept by adding its input there.
option(PINALLOC_FUZZ "Link the fuzz targets with libFuzzer too; see .ci/fuzz" OFF)

# pinalloc_fuzz(NAME DEVICE SOURCE...)
function(pinalloc_fuzz name device)
  add_library(fuzz_${name}_objects OBJECT fuzz.c ${name}_fuzz.c ${ARGN})
  target_link_libraries(fuzz_${name}_objects PUBLIC test_support on_${device})
  target_link_options(fuzz_${name}_objects INTERFACE LINKER:--wrap=_exit)

  add_executable(replay_${name} replay.c $<TARGET_OBJECTS:pinalloc_objects>)
  target_link_libraries(replay_${name} PRIVATE fuzz_${name}_objects)
  file(GLOB inputs CONFIGURE_DEPENDS corpus/${name}/*)
  add_test(NAME fuzz.${name}.${device} COMMAND replay_${name} ${inputs})
  set_tests_properties(fuzz.${name}.${device} PROPERTIES TIMEOUT 300 LABELS ${device})

  if(PINALLOC_FUZZ)
    add_executable(fuzz_${name} $<TARGET_OBJECTS:pinalloc_objects>)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_${name}_objects)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

pinalloc_fuzz(options host)
pinalloc_fuzz(batch host)

if(TARGET pinalloc_bench_lengths)
  pinalloc_fuzz(lengths host)
  target_link_libraries(fuzz_lengths_objects PUBLIC pinalloc_bench_lengths)
endif()

set(calls_device host)
if(PINALLOC_HAVE_CUDA)
  set(calls_device fake)
endif()
pinalloc_fuzz(calls ${calls_device} calls_blocks.c calls_holds.c calls_model.c calls_nested.c)
target_compile_definitions(fuzz_calls_objects PRIVATE FUZZ_ON_FAKE=$<BOOL:${PINALLOC_HAVE_CUDA}>)
