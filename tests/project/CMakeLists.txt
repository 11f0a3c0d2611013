set(root -DROOT=${PROJECT_SOURCE_DIR})
add_test(NAME project.layers
  COMMAND ${CMAKE_COMMAND} ${root} -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)
if(NOT PINALLOC_SANITIZE) # which adds symbols and libraries of its own
  add_test(NAME project.symbols
    COMMAND ${CMAKE_COMMAND} ${root} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
      -DSHARED=$<TARGET_FILE:pinalloc> -DSTATIC=$<TARGET_FILE:pinalloc_static>
      -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)
endif()

enable_language(CXX)
add_executable(headers_in_cpp headers.cpp)
target_link_libraries(headers_in_cpp PRIVATE pinalloc::pinalloc_static)
add_test(NAME project.headers_in_cpp COMMAND headers_in_cpp)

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

if(PINALLOC_HAVE_CUDA)
  foreach(device fake gpu)
    add_executable(example_upload_${device} ${PROJECT_SOURCE_DIR}/docs/examples/upload.c
      $<TARGET_OBJECTS:pinalloc_objects>)
    target_link_libraries(example_upload_${device} PRIVATE on_${device})
    add_test(NAME example.upload.${device} COMMAND example_upload_${device})
    set_tests_properties(example.upload.${device} PROPERTIES
      SKIP_RETURN_CODE 77 LABELS ${device} PASS_REGULAR_EXPRESSION "device: 0 3 5\n$")
  endforeach()
endif()
