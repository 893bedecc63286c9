#pragma once

#include "server/routes/fields.h"

// The fields of OpenAI's API and of other servers that would change a reply, and that Nybble cannot
// apply. Each is refused by name unless its value asks for nothing. A field that is in no table and
// that no route reads, such as "user", is accepted.
namespace nybble::server {

void refuse_foreign_reply_fields(const Fields& fields);

// Of the routes that embed or rerank.
void refuse_foreign_encoder_fields(const Fields& body);

}  // namespace nybble::server
