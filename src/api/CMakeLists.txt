nybble_layer(api USES nybble_load nybble_chat nybble_measure)

# These still call upwards.
foreach(layer rounding devices vision encoder load chat measure)
  target_link_libraries(nybble_${layer} PRIVATE nybble_api)
endforeach()
set_property(TARGET nybble_api PROPERTY LINK_INTERFACE_MULTIPLICITY 4)
