# A user's project in one LANGUAGE, C or CXX. REQUEST is what it asks of find_package().
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES ${LANGUAGE})

if(NOT TARGET pinalloc::pinalloc)
  separate_arguments(REQUEST)
  find_package(pinalloc ${REQUEST} REQUIRED)
  find_package(pinalloc REQUIRED) # again, as another dependency's package would
endif()

set(CMAKE_CXX_STANDARD 17)
set(source_C consumer.c)
set(source_CXX consumer.cpp)
add_executable(with_shared ${source_${LANGUAGE}})
target_link_libraries(with_shared PRIVATE pinalloc::pinalloc)
if(TARGET pinalloc::pinalloc_static)
  add_executable(with_static ${source_${LANGUAGE}})
  target_link_libraries(with_static PRIVATE pinalloc::pinalloc_static)
endif()
