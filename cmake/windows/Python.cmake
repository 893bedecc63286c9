# What find_package(Python) gives nanobind, for conda-forge's win-64 Python. Python_EXECUTABLE stays
# this machine's. The stable ABI lets one wheel serve this version and every later one.
execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/windows_libraries.sh python
  OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(Python_VERSION 3.12)
set(Python_INTERPRETER_ID Python)
set(Python_INCLUDE_DIRS ${fetched}/python/include)
set(SKBUILD_SOSABI "")
add_executable(Python::Interpreter IMPORTED)
foreach(target Python::Module Python::SABIModule)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${Python_INCLUDE_DIRS})
  target_link_libraries(${target} INTERFACE ${fetched}/python/libs/python3.lib)
endforeach()
