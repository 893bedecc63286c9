# The targets of ../Dependencies.cmake for toolchain.cmake, which has no system to find them in.
cmake_minimum_required(VERSION 3.24)
enable_language(C RC)
find_package(Threads REQUIRED)
add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX WIN32_LEAN_AND_MEAN)

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/windows_libraries.sh
  OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(conda ${fetched}/libraries/Library)

# /usr/include also holds the C library of Linux, so only links to these are on the path.
set(headers ${PROJECT_BINARY_DIR}/portable-headers)
file(MAKE_DIRECTORY ${headers})
foreach(name boost CLI nlohmann simde stb)
  file(CREATE_LINK /usr/include/${name} ${headers}/${name} SYMBOLIC)
endforeach()
include_directories(SYSTEM ${headers})
set(NYBBLE_SIMDE ${headers})
foreach(target Boost::boost Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)
  add_library(${target} INTERFACE IMPORTED)
endforeach()
foreach(package Boost CLI11 GTest)  # which other folders look for
  file(CONFIGURE OUTPUT ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}Config.cmake CONTENT "")
  file(CONFIGURE OUTPUT ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${package}ConfigVersion.cmake
       CONTENT "set(PACKAGE_VERSION_COMPATIBLE TRUE)")
endforeach()

# nybble_from_conda(TARGET libraries...)
function(nybble_from_conda target)
  list(TRANSFORM ARGN REPLACE ".+" "${conda}/lib/\\0.lib" OUTPUT_VARIABLE libraries)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${conda}/include)
  target_link_libraries(${target} INTERFACE ${libraries})
endfunction()

nybble_from_conda(CURL::libcurl libcurl)
nybble_from_conda(OpenSSL::Crypto libcrypto)
nybble_from_conda(PkgConfig::pcre2 pcre2-8)
nybble_from_conda(PkgConfig::image_codecs jpeg libpng16 libwebp libwebpdemux)

# nybble_from_source(TARGET SOURCES files... HEADERS folders...)
function(nybble_from_source target)
  cmake_parse_arguments(ARG "" "" "SOURCES;HEADERS" ${ARGN})
  string(REGEX REPLACE ".*::" "" name ${target})
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${ARG_SOURCES})
  add_library(${target} ALIAS ${name})
  target_include_directories(${name} SYSTEM PUBLIC ${ARG_HEADERS})
  target_compile_options(${name} PRIVATE -w)  # not ours to fix
endfunction()

set(from ${fetched}/sources)
nybble_from_source(fmt::fmt SOURCES ${from}/fmtlib/src/format.cc HEADERS ${from}/fmtlib/include)
nybble_from_source(PkgConfig::utf8proc SOURCES ${from}/utf8proc/utf8proc.c HEADERS ${from}/utf8proc)
target_compile_definitions(utf8proc PUBLIC UTF8PROC_STATIC)

if(NYBBLE_BUILD_TESTS)
  set(gtest /usr/src/googletest/googletest)
  set(gmock /usr/src/googletest/googlemock)
  nybble_from_source(GTest::gmock
    SOURCES ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc ${gmock}/src/gmock-all.cc
    HEADERS ${gtest} ${gtest}/include ${gmock} ${gmock}/include)
  target_compile_options(gmock PRIVATE -O0)
  add_library(GTest::gtest_main ALIAS gmock)
endif()
