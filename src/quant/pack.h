#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/thread_pool.h"
#include "quant/encoding.h"
#include "quant/row_source.h"

namespace nybble {

// Fills packed_bytes() of zeroed memory at `out`, on all the pool's threads, and gives the source's
// pages back as it goes. Codes that are in `encoding` already are kept as they are; anything else
// is quantized, with `importance` empty or one for each column. Throws, naming the tensor, if a
// value is not finite or is beyond the encoding's range.
void pack_matrix(std::string_view name, const RowSource& source, Encoding encoding,
                 std::span<const float> importance, ThreadPool& pool, std::byte* out);

}  // namespace nybble
