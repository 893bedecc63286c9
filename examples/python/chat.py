"""Streams the answer to each line of standard input. Usage: chat.py [MODEL]"""

import sys

import nybble

model = nybble.load(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")

messages = [{"role": "system", "content": "Answer in one sentence."}]
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    # Earlier turns are still in the cache, so only the new one is computed.
    with model.stream_chat(messages, max_tokens=200, temperature=0) as stream:
        for piece in stream:
            print(piece, end="", flush=True)
        print()
        messages.append({"role": "assistant", "content": stream.reply().text})
