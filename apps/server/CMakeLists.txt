add_subdirectory(page)
add_subdirectory(routes)
add_subdirectory(http)
