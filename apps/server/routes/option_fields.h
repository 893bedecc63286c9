#pragma once

#include "nybble/request.h"
#include "server/routes/fields.h"

namespace nybble::server {

// Reads each option that the table lets a client set, under its own name and those of other
// servers, and refuses any other option by name. Leaves in `request` what `fields` do not give.
// `defaults` are the server's own.
void read_option_fields(const Fields& fields, int vocabulary, const Sampling& defaults,
                        Request& request);

}  // namespace nybble::server
