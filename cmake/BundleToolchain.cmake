# Runs at install time. It copies lld, and the shared libraries that the tools need, into the
# package, which then works where LLVM is not installed.
#
# LOWERING_LLD is the linker, and LOWERING_TOOLS lists the built tools.

set(package "${CMAKE_INSTALL_PREFIX}/lowering")
file(MAKE_DIRECTORY "${package}/bin" "${package}/lib/licenses")

# Wheels hold no links, so each file is copied once, under the name by which it is asked for.
function(bundle source destination)
  file(REAL_PATH "${source}" real)
  file(COPY_FILE "${real}" "${destination}")
  # Debian lists some files under /lib, which is a link to /usr/lib.
  string(REGEX REPLACE "^/usr" "" alias "${real}")
  execute_process(COMMAND dpkg-query --search "${real}" "${alias}"
    OUTPUT_VARIABLE listing ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" owner "${listing}")
  if(owner AND EXISTS "/usr/share/doc/${owner}/copyright")
    file(COPY_FILE "/usr/share/doc/${owner}/copyright" "${package}/lib/licenses/${owner}.txt")
  else()
    message(WARNING "No licence was found for ${real}. Add it before you publish this wheel.")
  endif()
endfunction()

file(REAL_PATH "${LOWERING_LLD}" lld)
# Every Linux that runs torch has these. A toolchain's own, newer copies are bundled.
set(base "ld-linux[^/]*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)")
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${LOWERING_TOOLS} "${lld}"
  RESOLVED_DEPENDENCIES_VAR libraries
  CONFLICTING_DEPENDENCIES_PREFIX twice
  POST_EXCLUDE_REGEXES "^(/usr)?/lib(64)?/([^/]+-linux-[^/]+/)?(${base})\\.so")
# One library may be reached by several paths.
foreach(name IN LISTS twice_FILENAMES)
  list(GET twice_${name} 0 first)
  list(APPEND libraries "${first}")
endforeach()

bundle("${lld}" "${package}/bin/ld.lld")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  bundle("${library}" "${package}/lib/${name}")
endforeach()
