// LoadOptions, Sampling and Request, which get a property for each row of the option tables.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/overloaded.h"
#include "bindings.h"
#include "load_options.h"
#include "options/option.h"

namespace nybble::python {
namespace {

nb::object value_of(const Option& option) {
  return std::visit(
      Overloaded{[](std::vector<TokenScore>* scores) { return nb::cast(pairs_of(*scores)); },
                 [](auto* value) { return nb::cast(*value); }},
      option.member);
}

void set_value(const Option& option, nb::handle given) {
  const auto convert = [&](auto& value) {
    if (!nb::try_cast(given, value)) throw nb::type_error("the option has another type");
  };
  std::visit(Overloaded{[&](std::vector<TokenScore>* scores) {
                          ScorePairs pairs;
                          convert(pairs);
                          scores->clear();
                          for (const auto& [token, value] : pairs)
                            scores->push_back({token, value});
                        },
                        [&](auto* value) { convert(*value); }},
             option.member);
}

// What the keyword argument takes, besides None.
const char* annotation_of(const Option& option) {
  return std::visit(
      Overloaded{
          [](bool*) { return "bool"; }, [](std::optional<float>*) { return "float"; },
          [&](std::string*) -> const char* { return option.word == "MODEL" ? "StrPath" : "str"; },
          [](std::filesystem::path*) { return "StrPath"; },
          [](std::vector<std::string>*) { return "str | Sequence[str]"; },
          [](std::vector<TokenId>*) { return "Sequence[int]"; },
          [](std::vector<TokenScore>*) { return "Mapping[int, float]"; },
          [](auto*) { return "int"; }},
      option.member);
}

nb::dict describe_option(const Option& option) {
  using namespace trait;
  nb::list traits;
  for (const auto& [bit, name] : {std::pair(kRun, "run"),
                                  {kChat, "chat"},
                                  {kServe, "serve"},
                                  {kInfo, "info"},
                                  {kMeasure, "bench"},
                                  {kConvert, "convert"},
                                  {kTokenize, "tokenize"},
                                  {kDecoder, "decoder"},
                                  {kHttp, "http"},
                                  {kHttpRoute, "http route"},
                                  {kLogits, "logits"}}) {
    if (option.has(bit)) traits.append(name);
  }
  nb::dict row;
  row["name"] = option.name;
  row["flag"] = option.flag_names();
  row["type"] = annotation_of(option);
  row["default"] = value_of(option);
  row["allowed"] = option.allowed();
  row["help"] = option.help;
  row["traits"] = traits;
  return row;
}

// Also gives the class rows(), which describes the options to scripts/write_options.py.
template <typename Struct>
nb::class_<Struct> bind_table(nb::module_& module, const char* name) {
  nb::class_<Struct> type(module, name);
  type.def(nb::init<>()).def_static("rows", [] {
    Struct defaults;
    nb::list rows;
    for (const Option& option : options_of(defaults)) rows.append(describe_option(option));
    return rows;
  });
  Struct defaults;
  const std::vector<Option> rows = options_of(defaults);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    type.def_prop_rw(
        std::string(rows[i].name).c_str(),
        [i](Struct& self) { return value_of(options_of(self)[i]); },
        [i](Struct& self, nb::handle value) { set_value(options_of(self)[i], value); },
        nb::for_setter(nb::arg().none()));
  }
  return type;
}

void add_splice(ShapedRequest& request, int first, const InputArray<float, 2>& rows) {
  request.splices.push_back({.first = first, .rows = {rows.data(), rows.data() + rows.size()}});
  request.splice_widths.push_back(rows.shape(1));
}

}  // namespace

void bind_options(nb::module_& module) {
  bind_table<Options>(module, "LoadOptions")
      .def_rw("on_progress", &Options::listener, nb::for_setter(nb::arg().none()));
  bind_table<Sampling>(module, "Sampling");
  bind_table<ShapedRequest>(module, "Request")
      .def_rw("prompt", &Request::prompt)
      .def_rw("sampling", &Request::sampling)
      .def_rw("images", &Request::images)
      .def("add_splice", add_splice, nb::arg("first"), nb::arg("rows"));
}

}  // namespace nybble::python
