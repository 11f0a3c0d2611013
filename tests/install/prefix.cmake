# `cmake --install` gives the same bytes as the archive, whatever the prefix.
cmake_minimum_required(VERSION 3.18)
include(${CMAKE_CURRENT_LIST_DIR}/common.cmake)

run(${CMAKE_COMMAND} --install ${build} --config "${CONFIG}" --prefix ${scratch})
list_files(installed ${scratch})
list_files(archived ${unpacked})
expect_equal("the installed files" "${installed}" "${archived}")
foreach(file IN LISTS installed)
  run(${CMAKE_COMMAND} -E compare_files ${scratch}/${file} ${unpacked}/${file})
endforeach()
