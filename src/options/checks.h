#pragma once

#include <string_view>

#include "options/option.h"

// What the tables say about a whole set of options. One is "given" if it is not at its default.
namespace nybble {

// Both throw, naming the option, if one is outside its range or its choices.
void check_options(LoadOptions options);
void check_options(const Request& request);

// The name of the first given option that has one of `traits`. Empty if there is none.
std::string_view first_given(LoadOptions options, Traits traits);

// These put back the defaults: of the options that have one of `traits`, or of all the others.
LoadOptions without(LoadOptions options, Traits traits);
LoadOptions only(LoadOptions options, Traits traits);

// `wanted`, with the options that are fixed with the weights taken from `loaded`. Throws if it
// gives one of those another value.
LoadOptions options_for_reload(LoadOptions loaded, LoadOptions wanted);

void fill_unset(Sampling& sampling, Sampling defaults);

}  // namespace nybble
