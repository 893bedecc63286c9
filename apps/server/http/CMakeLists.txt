find_package(Boost 1.74 REQUIRED CONFIG)

nybble_layer(http USES nybble_routes PRIVATE Boost::headers)
if(WIN32)
  target_link_libraries(nybble_http PRIVATE ws2_32 mswsock)
endif()
# Beast takes long to optimize, and a request spends microseconds in it.
set_property(SOURCE http_server.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_property(SOURCE http_server.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
