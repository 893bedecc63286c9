nybble_test(jinja USES nybble_prompt)

# What tests/reference/test_chat_templates.py compares with transformers.
add_executable(chat_template_driver driver.cpp)
target_link_libraries(chat_template_driver PRIVATE nybble_prompt)
