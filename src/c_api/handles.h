#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "nybble/model.h"
#include "nybble/nybble.h"
#include "options/option.h"

namespace nybble::c_api {

// A C struct together with the values that it points into.
struct OwnedInfo : nybble_info {
  explicit OwnedInfo(ModelInfo from);
  OwnedInfo(const OwnedInfo&) = delete;
  OwnedInfo& operator=(const OwnedInfo&) = delete;

  ModelInfo info;
  std::string folder_text;
};

// Of UTF-8 text. `name` is the argument's.
std::filesystem::path path_of(const char* text, std::string_view name);

// Sets the rows that `given` names. `taker`, such as "a request", is for the error if one is
// absent.
void apply_options(const nybble_options* given, const std::vector<Option>& rows,
                   std::string_view taker);

// In both, `given` may be null.
LoadOptions load_options_of(const nybble_load_options* given);

std::vector<Image> images_of(const nybble_image* const* handles, std::size_t count);

// Points into `summary`.
nybble_summary view_of(const Summary& summary);

}  // namespace nybble::c_api

struct nybble_model {
  nybble::Model model;
  nybble::c_api::OwnedInfo info{model.info()};
};

struct nybble_image {
  nybble::Image image;
};
