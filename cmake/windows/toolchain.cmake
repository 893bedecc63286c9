# Builds for 64-bit Windows on Debian, with MinGW-w64, and runs the tests under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_CURRENT_LIST_DIR}/../../scripts/wine.sh)

# g++ spills AVX registers with aligned moves, but cannot align the stack that far on Windows.
set(CMAKE_CXX_FLAGS_INIT "-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj")
# lld links the program in a second, and GNU ld in half a minute; but only that reads libnybble's
# list of exports.
set(lld "-fno-use-linker-plugin \"-B${CMAKE_CURRENT_LIST_DIR}/lld\"")
# The compiler's own libraries go inside. Every thread gets the stack that it has on Linux.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static ${lld} -Wl,--stack,0x800000")
set(CMAKE_SHARED_LINKER_FLAGS_INIT -static)
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static ${lld}")
