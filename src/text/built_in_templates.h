#pragma once

#include <string>

#include "text/families.h"

// The chat formats that publishers have only in Python, as Jinja.
namespace nybble::text {

// Empty for a family that has none.
std::string built_in_template(Family family);

std::string baichuan_template(const std::string& user_marker, const std::string& assistant_marker);

}  // namespace nybble::text
