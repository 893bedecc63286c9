#include "rounding/calibration/imatrix.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/unaligned.h"
#include "checkpoint/gguf/files.h"

namespace nybble::calibration {
namespace {

using Sums = std::map<std::string, std::vector<float>>;

std::vector<float> floats_of(std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), sizeof(float) * values.size());
  return values;
}

Sums read_gguf(const std::filesystem::path& path) {
  constexpr std::string_view kSuffix = ".in_sum2";
  const gguf::File file = gguf::open(path);
  Sums sums;
  for (const auto& [name, tensor] : file.tensors) {
    if (!name.ends_with(kSuffix)) continue;
    if (tensor.type.name != "F32") {
      fail(ErrorKind::bad_file, "{}: tensor {} has type {}, but an importance matrix holds F32",
           path.string(), name, tensor.type.name);
    }
    sums[name.substr(0, name.size() - kSuffix.size())] = floats_of(tensor.bytes);
  }
  return sums;
}

// A count of entries; then for each its name, a count of calls, and its floats. The counts are
// 32-bit. What follows them only describes the text.
Sums read_dat(const std::filesystem::path& path) {
  const MappedFile file(path);
  std::span<const std::byte> rest = file.bytes();
  const auto take = [&](std::uint64_t bytes) {
    if (bytes > rest.size()) {
      fail(ErrorKind::bad_file,
           "{} is cut short, or is not an importance matrix; give a file from llama-imatrix",
           path.string());
    }
    return std::exchange(rest, rest.subspan(bytes)).first(bytes);
  };
  const auto count = [&] { return std::uint64_t{load_unaligned<std::uint32_t>(take(4).data())}; };
  Sums sums;
  for (std::uint64_t entries = count(); entries > 0; --entries) {
    const std::span<const std::byte> name = take(count());
    count();
    sums[{reinterpret_cast<const char*>(name.data()), name.size()}] =
        floats_of(take(sizeof(float) * count()));
  }
  return sums;
}

// Every family's names have the layer as their first number.
std::optional<int> layer_of(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != name.npos; dot = name.find('.', dot + 1)) {
    int layer = 0;
    const auto parsed = std::from_chars(name.data() + dot + 1, name.data() + name.size(), layer);
    if (parsed.ec == std::errc{}) return layer;
  }
  return std::nullopt;
}

// GGUF's names for the matrices that may read the group's input.
std::vector<std::string> names_of(const InputGroup& group) {
  if (group.role == Role::head) return {"output.weight", "token_embd.weight"};
  std::vector<std::string> names;
  if (group.routed) {
    const std::string part = group.role == Role::expansion ? "ffn_up" : "ffn_down";
    names = {part + "_exps", fmt::format("{}.{}", part, group.expert)};
    if (group.role == Role::expansion) names.emplace_back("ffn_gate_up_exps");
  } else if (group.role == Role::mixer_input) {
    names = {"attn_v", "attn_qkv"};
  } else if (group.role == Role::mixer_output) {
    names = {"attn_output"};
  } else if (group.role == Role::expansion) {
    names = {"ffn_up", "ffn_up_shexp"};
  } else {
    names = {"ffn_down", "ffn_down_shexp"};
  }
  const std::optional<int> layer = layer_of(group.readers.front().weight.name());
  if (!layer) return {};
  for (std::string& name : names) name = fmt::format("blk.{}.{}.weight", *layer, name);
  return names;
}

}  // namespace

ImportanceMatrix::ImportanceMatrix(const std::filesystem::path& file)
    : source_(file.string()), sums_(gguf::is_gguf(file) ? read_gguf(file) : read_dat(file)) {
  if (sums_.empty()) {
    fail(ErrorKind::bad_file, "{} holds no importance matrix; give a file from llama-imatrix",
         source_);
  }
  for (const auto& [name, sums] : sums_) {
    if (std::ranges::all_of(sums, [](float sum) { return std::isfinite(sum) && sum >= 0; }))
      continue;
    fail(ErrorKind::bad_file, "{}: {} has a value that is negative or not finite; it is damaged",
         source_, name);
  }
}

std::vector<float> ImportanceMatrix::input_squares(const InputGroup& group) const {
  const Weight& weight = group.readers.front().weight;
  const std::size_t columns = weight.columns();
  for (const std::string& name : names_of(group)) {
    const auto entry = sums_.find(name);
    if (entry == sums_.end()) continue;
    const std::span<const float> sums = entry->second;
    const bool stacked = name.ends_with("_exps.weight");
    const std::size_t first = stacked ? group.expert * columns : 0;
    if (stacked ? sums.size() % columns != 0 || first >= sums.size() : sums.size() != columns) {
      fail(ErrorKind::invalid_argument,
           "{} has {} values for {}, but tensor {} has {} columns; it was made for another model",
           source_, sums.size(), name, weight.name(), columns);
    }
    std::vector<float> squares(&sums[first], &sums[first] + columns);
    // An expert that no token chose has zeros, or in the older format ones.
    const auto [least, most] = std::ranges::minmax(squares);
    if (least == most) return {};
    for (float& square : squares) square /= most;
    return squares;
  }
  return {};
}

}  // namespace nybble::calibration
