// gguf_driver FILE OUT: packs each tensor, in the order of their names, as a load does. Prints its
// encoding, and appends to OUT the raw f32 values that the packed matrix stands for.

#include <exception>
#include <fstream>
#include <iostream>
#include <vector>

#include "checkpoint/gguf/blocks.h"
#include "checkpoint/gguf/files.h"

int main(int count, char** arguments) try {
  using namespace nybble;
  if (count != 3) return 2;
  ThreadPool pool(1);
  std::ofstream out(arguments[2], std::ios::binary);
  const gguf::File file = gguf::open(arguments[1]);
  for (const auto& [name, tensor] : file.tensors) {
    const Weight weight(name, gguf::stored_rows(tensor, name));
    const PackedMatrix packed = weight.pack(pool);
    std::cout << encoding_name(packed.encoding) << '\n';
    std::vector<float> values(packed.columns);
    for (int row = 0; row < packed.rows; ++row) {
      decode_row(packed, row, values);
      out.write(reinterpret_cast<const char*>(values.data()),
                static_cast<std::streamsize>(values.size() * sizeof(float)));
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
