# postlink_optimize(<target> PROFILE <file> [FLAGS <flag>...])
#
# Links a program or shared library through postlink-cc, and again whenever the profile changes.
# FLAGS are those of `postlink optimize`. With -DPOSTLINK_TRAINING=ON the profile need not exist,
# and the target is linked for `postlink train` instead.
include_guard(GLOBAL)

if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "postlink_optimize needs the linker launchers of CMake 3.21 or later")
endif()

option(POSTLINK_TRAINING "Link the targets of postlink_optimize for training" OFF)

function(postlink_optimize target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROFILE" "FLAGS")
  if(NOT arg_PROFILE OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: postlink_optimize(<target> PROFILE <file> [FLAGS <flag>...])")
  endif()
  get_target_property(type ${target} TYPE)
  if(NOT type MATCHES "^(EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)$")
    message(FATAL_ERROR "postlink_optimize: ${target} is never linked; name the program that uses it")
  endif()
  find_program(POSTLINK_CC_PROGRAM postlink-cc REQUIRED)

  set(profile "")
  if(NOT POSTLINK_TRAINING)
    get_filename_component(profile "${arg_PROFILE}" ABSOLUTE)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${profile}")
  endif()
  set(launcher "${CMAKE_COMMAND}" -E env "POSTLINK_PROFILE=${profile}")
  if(arg_FLAGS)
    list(TRANSFORM arg_FLAGS REPLACE "([ \\'\"])" "\\\\\\1")
    list(JOIN arg_FLAGS " " flags)
    list(APPEND launcher "POSTLINK_FLAGS=${flags}")
  endif()
  foreach(language C CXX)
    set_property(TARGET ${target} PROPERTY ${language}_LINKER_LAUNCHER ${launcher} "${POSTLINK_CC_PROGRAM}")
  endforeach()
endfunction()
