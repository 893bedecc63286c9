nybble_test(grammar USES nybble_prompt)
