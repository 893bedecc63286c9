// Uses of the C++ API that an earlier release allowed, and that a new field could break.

#include <gtest/gtest.h>

#include "nybble/tokenizer.h"

namespace nybble::testing {
namespace {

TEST(Released, MessagesAndPromptsUnpackIntoTwo) {
  Message message{"user", "Hi"};
  auto& [role, content] = message;
  content += role;
  EXPECT_EQ(message.content, "Hiuser");
  const auto [text, ids] = ChatPrompt{"a", {1, 2}};
  EXPECT_EQ(text, "a");
  EXPECT_EQ(ids, (std::vector<TokenId>{1, 2}));
}

}  // namespace
}  // namespace nybble::testing
