# What every script here starts with: the settings, an empty `scratch` folder, and helpers.
include(${HERE}/settings.cmake)
set(unpacked ${HERE}/archive/moved)
get_filename_component(script ${CMAKE_SCRIPT_MODE_FILE} NAME_WE)
set(scratch ${HERE}/${script})
file(REMOVE_RECURSE ${scratch})
file(MAKE_DIRECTORY ${scratch})

set(ENV{PINALLOC_CONF} backend=host) # so that a busy GPU fails nothing here
unset(ENV{DESTDIR})

string(REPLACE " Multi-Config" "" generator "${generator}")
set(configure ${CMAKE_COMMAND} -G ${generator} -DCMAKE_C_COMPILER=${compiler_c}
  -DCMAKE_CXX_COMPILER=${compiler_cpp} -DCUDAToolkit_ROOT=${toolkit_root})
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)

# The command must succeed. Sets `output`.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch}
    RESULT_VARIABLE result OUTPUT_VARIABLE text ERROR_VARIABLE errors
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT result EQUAL 0)
    list(JOIN ARGN " " command)
    message(FATAL_ERROR "${command}\nended with ${result}:\n${text}\n${errors}")
  endif()
  set(output "${text}" PARENT_SCOPE)
endfunction()

function(expect_equal what got wanted)
  if(NOT got STREQUAL wanted)
    message(FATAL_ERROR "${what}:\n  got    ${got}\n  wanted ${wanted}")
  endif()
endfunction()

# Runs a consumer, which must be linked as `kind` says: shared or static.
function(check_consumer program kind)
  run(${program})
  expect_equal(${program} "${output}" "pinalloc ${version}: offsets 0 3 5")
  run(${readelf} --dynamic ${program})
  set(linked static)
  if(output MATCHES "NEEDED[^\n]*libpinalloc")
    set(linked shared)
  endif()
  expect_equal(${program} ${linked} ${kind})
endfunction()

function(list_files out folder)
  file(GLOB_RECURSE files RELATIVE ${folder} ${folder}/*)
  set(${out} "${files}" PARENT_SCOPE)
endfunction()
