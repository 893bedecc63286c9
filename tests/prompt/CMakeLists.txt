nybble_test(prompt USES nybble_prompt)

# What tests/parity/test_chat_templates.py compares with transformers.
add_executable(chat_template_driver chat_template_driver.cpp)
target_link_libraries(chat_template_driver PRIVATE nybble_prompt)
