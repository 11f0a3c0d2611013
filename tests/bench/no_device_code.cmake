# Neither library holds a kernel or can launch one, so loading it costs no device memory.
# Needs -DSHARED, STATIC and READELF.
cmake_minimum_required(VERSION 3.18)

set(sections "\\.nv_fatbin|\\.nvFatBinSegment|__nv_relfatbin|__nv_module_id|\\.nv\\.")
set(calls "__cuda(Register|Unregister|PushCall|PopCall)|cu(da)?Launch(Cooperative)?Kernel")
string(APPEND calls "|cuModuleLoad|cu(da)?LibraryLoad")

foreach(library ${SHARED} ${STATIC})
  execute_process(COMMAND ${READELF} --wide --section-headers --symbols ${library}
                  RESULT_VARIABLE status OUTPUT_VARIABLE text)
  if(NOT status EQUAL 0 OR NOT text MATCHES " \\.text" OR NOT text MATCHES " pin_alloc\n")
    message(FATAL_ERROR "readelf did not list the sections and symbols of ${library}")
  endif()
  string(REGEX MATCHALL "(${sections}|${calls})[A-Za-z_0-9]*" found "${text}")
  # The driver's functions are looked up by name, and PTX is text, so neither leaves a symbol.
  file(STRINGS ${library} strings REGEX "^(${calls})|\\.target sm_[0-9]")
  if(found OR strings)
    message(SEND_ERROR "${library} holds or launches device code: ${found} ${strings}")
  endif()
endforeach()
