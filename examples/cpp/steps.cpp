// steps MODEL TEXT: continues the text twice, with one request and then a step at a time.
#include <nybble/model.h>
#include <nybble/session.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: steps MODEL TEXT\n";
    return 2;
  }
  constexpr int kTokens = 8;
  try {
    const auto model = nybble::Model::load(argv[1]);
    const std::vector<nybble::TokenId> prompt = model.tokenizer().encode(argv[2]);

    nybble::Stream stream = model.submit({.prompt = prompt,
                                          .max_tokens = kTokens,
                                          .sampling = {.temperature = 0.0F},
                                          .raw_prompt = true});
    while (const auto event = stream.next()) std::cout << event->text << std::flush;
    std::cout << '\n';

    nybble::Session session(model);
    std::span<const float> logits = session.prefill(prompt);
    for (int step = 0; step < kTokens; ++step) {
      const auto best = std::ranges::max_element(logits) - logits.begin();
      logits = session.decode(static_cast<nybble::TokenId>(best));
    }
    std::cout << model.tokenizer().decode(session.tokens().last(kTokens)) << '\n';
  } catch (const nybble::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
