#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "nybble/model.h"

// Each option is one row of a table in tables.cpp. The command line, the server, C, Python, the
// range checks and docs/reference/options.md are all made by walking those tables.
namespace nybble {

using Traits = std::uint32_t;

namespace trait {

// The commands that have a flag for it. `embed` and `rerank` have those of `run` that are not
// kDecoder.
inline constexpr Traits kRun = 1 << 0;
inline constexpr Traits kChat = 1 << 1;
inline constexpr Traits kServe = 1 << 2;
inline constexpr Traits kInfo = 1 << 3;
inline constexpr Traits kMeasure = 1 << 4;  // perplexity, bench and devices
inline constexpr Traits kConvert = 1 << 5;
inline constexpr Traits kTokenize = 1 << 6;
inline constexpr Traits kOwnFlag = 1 << 7;  // they declare the flag by hand, since it does more

// Of a load option.
inline constexpr Traits kDecoder = 1 << 8;    // an encoder refuses it
inline constexpr Traits kVision = 1 << 9;     // a model that reads no images refuses it
inline constexpr Traits kDraft = 1 << 10;     // convert() refuses it
inline constexpr Traits kOneModel = 1 << 11;  // a file that suits only one of a server's models
inline constexpr Traits kShared = 1 << 12;    // an encoder that is served beside decoders takes it
inline constexpr Traits kReload = 1 << 13;    // reload() may change it

// Of a request option. The server refuses one that has neither of the first two, so give them only
// to options that are safe in the hands of a remote client.
inline constexpr Traits kHttp = 1 << 16;       // a field of this name and type
inline constexpr Traits kHttpRoute = 1 << 17;  // each route reads it in its own API's form
inline constexpr Traits kLogits = 1 << 18;     // its result is logits, which a Python Reply lacks

}  // namespace trait

// An option's default is always allowed, so 0 can mean "choose for me" where the range starts at 1.
struct Bounds {
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  double least = 0;
  double most = kNoLimit;
  bool excludes_least = false;

  bool holds(double value) const;  // false for infinity and NaN
  std::string describe() const;    // "from 0 to 1", "0 or more" or "above 0"
};

// A size_t is a number of bytes.
using OptionMember =
    std::variant<bool*, int*, std::size_t*, std::optional<int>*, std::optional<float>*,
                 std::optional<std::uint64_t>*, std::string*, std::filesystem::path*,
                 std::vector<std::string>*, std::vector<TokenId>*, std::vector<TokenScore>*>;

struct Option {
  std::string_view name;
  OptionMember member;
  Traits traits = 0;
  std::string_view help;                  // of a switch that starts on: what turning it off does
  Bounds range;                           // of a number, or of the numbers in a list
  std::vector<std::string_view> choices;  // of a string; empty allows any
  std::string_view word;                  // stands for a string or a path in --help, such as FILE
  std::string_view flag;                  // only if flag_names() would give another

  bool has(Traits any) const { return (traits & any) != 0; }

  // Such as "--top-k". A switch turns the default round, so a true one gives "--no-reuse-prefix".
  std::string flag_names() const;

  // The range or the choices, as in "it must be ...". Empty if it has neither.
  std::string allowed() const;
};

// The rows point into the argument. A request's rows include those of its sampling.
std::vector<Option> options_of(LoadOptions& options);
std::vector<Option> options_of(Sampling& sampling);
std::vector<Option> options_of(Request& request);

}  // namespace nybble
