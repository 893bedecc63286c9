include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

nybble_layer(page)
file(GLOB files CONFIGURE_DEPENDS *.html *.css *.js)
nybble_embed(nybble_page page_files.h ${files})
