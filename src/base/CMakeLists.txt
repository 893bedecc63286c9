if(WIN32)
  set(system setupapi synchronization)
else()
  set(system PkgConfig::hwloc PkgConfig::libedit ${CMAKE_DL_LIBS})
endif()
nybble_layer(base USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::utf8proc ${system})

if(MINGW)  # see the file
  set(do_in _ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_)
  set_property(SOURCE windows/narrow_paths.cpp
    PROPERTY COMPILE_DEFINITIONS NYBBLE_NARROW_PATHS=__wrap_${do_in})
  target_link_options(nybble_base INTERFACE LINKER:--wrap=${do_in},--undefined=__wrap_${do_in})
endif()
