#include <gmock/gmock.h>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"

namespace nybble::testing {
namespace {

TEST(ChatMessages, ThatTheTemplateWouldDropAreFoldedOrRefused) {
  const TemporaryFolder folder;
  const std::string source = tiny_llama().write(folder.path());
  write_file(folder / "tokenizer.json", R"({"decoder": {"type": "Fuse"},
    "model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1, "\n": 2, ";": 3}}})");
  write_file(folder / "chat_template.jinja",
             "{% for m in messages if m.role != 'system' %}{{ m.content }};{% endfor %}");
  const Tokenizer tokenizer = Tokenizer::load(source, {});
  const std::vector<Message> messages = {{"system", "a"}, {"user", "b"}};
  EXPECT_EQ(tokenizer.chat(messages).text, "a\n\nb;");

  const std::string list =
      R"("messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]})";
  EXPECT_TRUE(refuses([&] { tokenizer.chat_json("{" + list); }, ErrorKind::unsupported,
                      {"messages[0]", "adapt_messages"}));
  EXPECT_EQ(tokenizer.chat_json(R"({"adapt_messages": false, )" + list).text, "b;");
}

}  // namespace
}  // namespace nybble::testing
