set(examples ${PROJECT_SOURCE_DIR}/docs/examples)

# The README's example, exactly as it is printed there.
set(readme ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
file(READ ${readme} text)
string(REGEX MATCH "```c\n([^`]*)```" block "${text}")
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/readme.c CONTENT "${CMAKE_MATCH_1}")
add_executable(readme_example ${CMAKE_CURRENT_BINARY_DIR}/readme.c)
target_link_libraries(readme_example PRIVATE pinalloc::pinalloc)
add_test(NAME example.readme COMMAND readme_example)
set_tests_properties(example.readme PROPERTIES PASS_REGULAR_EXPRESSION "^item 1 starts with 4\n$")

if(NOT PINALLOC_HAVE_CUDA)
  return()
endif()

# Each example checks its own results.
function(pinalloc_example name)
  foreach(device IN LISTS ARGN)
    add_executable(example_${name}_${device} ${examples}/${name}.c
      $<TARGET_OBJECTS:pinalloc_objects>)
    target_link_libraries(example_${name}_${device} PRIVATE on_${device})
    add_test(NAME example.${name}.${device} COMMAND example_${name}_${device})
    set_tests_properties(example.${name}.${device} PROPERTIES
      SKIP_RETURN_CODE 77 TIMEOUT 180 LABELS ${device})
  endforeach()
endfunction()

pinalloc_example(upload fake gpu)
pinalloc_example(kv_offload fake gpu)
pinalloc_example(loader fake gpu)
pinalloc_example(batch_file fake gpu)
pinalloc_example(host_buffer_hook fake gpu)

# Not through CMake's CUDA language, which would hand this project's C flags to nvcc.
if(CUDAToolkit_NVCC_EXECUTABLE)
  add_custom_command(OUTPUT decode_kernel.o DEPENDS ${examples}/decode_kernel.cu
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -Werror all-warnings -Wno-deprecated-gpu-targets
      -Xcompiler -fPIC,-fno-exceptions,-fno-threadsafe-statics
      -c ${examples}/decode_kernel.cu -o decode_kernel.o)
  pinalloc_example(decode_graph gpu)
  target_sources(example_decode_graph_gpu PRIVATE decode_kernel.o)
else()
  add_test(NAME example.decode_graph.gpu COMMAND sh -c "echo 'skipped: no nvcc'; exit 77")
  set_tests_properties(example.decode_graph.gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endif()
