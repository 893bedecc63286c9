#include "grammar/formats.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace nybble::text::schema {
namespace {

std::string ipv6_pattern() {
  std::string pattern = "([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}";
  const auto groups = [](int least, int most) {
    if (most == 0) return std::string();
    return fmt::format("([0-9a-f]{{1,4}}(:[0-9a-f]{{1,4}}){{{},{}}}){}", std::max(least - 1, 0),
                       most - 1, least == 0 ? "?" : "");
  };
  for (int before = 0; before < 8; ++before) {
    pattern += fmt::format("|{}::{}", groups(before, before), groups(0, 7 - before));
  }
  return pattern;
}

std::map<std::string_view, Format> all_formats() {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string span = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*)";
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-f]", version,
                       variant);
  };
  const auto whole = [](const std::string& written, const std::string& outline) {
    return Format{"^(" + written + ")$", outline};
  };
  const std::string any_uuid = "^[0-9a-fA-F-]{36}$";
  return {
      {"date", whole(date, R"(^\d{4}-\d\d-\d\d$)")},
      {"time", whole(time, R"(^\d\d:\d\d:\d\d)")},
      {"date-time", whole(date + "T" + time, R"(^\d{4}-\d\d-\d\d[Tt ])")},
      {"duration",
       whole(R"(P(\d{1,6}W|(\d{1,4}Y(\d{1,6}M(\d{1,6}D)?)?|\d{1,6}M(\d{1,6}D)?|\d{1,6}D)()" + span +
                 ")?|" + span + ")",
             R"(^P[\dT])")},
      {"uuid", whole(uuid("[0-9a-f]", "[0-9a-f]"), any_uuid)},
      {"uuid4", whole(uuid("4", "[89ab]"), any_uuid)},
      {"hostname", whole(label + R"((\.)" + label + "){0,5}", R"(^[\w.-]+$)")},
      {"email",
       whole(R"([\w+-]{1,24}(\.[\w+-]{1,12}){0,3}@()" + label + R"(\.){1,4}[a-z]{2,12})", "@")},
      {"ipv4", whole(octet + R"((\.)" + octet + "){3}", R"(^\d+(\.\d+){3}$)")},
      {"ipv6", whole(ipv6_pattern(), "^[0-9a-fA-F]*:[0-9a-fA-F:.]+$")},
      {"uri",
       whole(R"([a-z][a-z0-9+.-]{0,15}://[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*(:[1-9]\d{0,3})?([/?])" +
                 path + ")?(#" + path + ")?",
             "^[a-zA-Z][a-zA-Z0-9+.-]*:")},
  };
}

}  // namespace

const Format* find_format(std::string_view name) {
  static const std::map<std::string_view, Format> kFormats = all_formats();
  const auto found = kFormats.find(name);
  return found == kFormats.end() ? nullptr : &found->second;
}

}  // namespace nybble::text::schema
