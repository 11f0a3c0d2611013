# A user's C++ project, with tests and install rules of its own, that fetches libpinalloc from URL.
cmake_minimum_required(VERSION 3.18)
project(parent LANGUAGES CXX)
include(CTest)

include(FetchContent)
FetchContent_Declare(pinalloc GIT_REPOSITORY ${URL} GIT_TAG under-test)
FetchContent_MakeAvailable(pinalloc)

set(CMAKE_CXX_STANDARD 17)
add_executable(cpp_shared ../consumer/consumer.cpp)
target_link_libraries(cpp_shared PRIVATE pinalloc::pinalloc)
add_executable(cpp_static ../consumer/consumer.cpp)
target_link_libraries(cpp_static PRIVATE pinalloc::pinalloc_static)
install(TARGETS cpp_static DESTINATION bin)

set(LANGUAGE C)
add_subdirectory(../consumer c)
