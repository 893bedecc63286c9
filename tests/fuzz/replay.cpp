// Runs a fuzzer on each file of a folder, without libFuzzer. A file whose name starts with "good"
// must be accepted, so that the seeds keep reaching past the first checks.

#include <exception>
#include <filesystem>
#include <iostream>

#include "base/mapped_file.h"
#include "nybble/error.h"
#include "target.h"

int main(int count, char** arguments) {
  try {
    int passed = 0;
    int failed = 0;
    for (const auto& entry : std::filesystem::directory_iterator(count == 2 ? arguments[1] : "")) {
      std::cout << entry.path().filename().string() << '\n' << std::flush;
      const nybble::MappedFile file(entry.path());
      bool passes = true;
      try {
        nybble::fuzz::read_input(
            {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
      } catch (const nybble::Error& error) {
        std::cout << "  refused: " << error.what() << '\n';
        passes = !entry.path().filename().string().starts_with("good");
      }
      ++(passes ? passed : failed);
    }
    std::cout << passed << " passed, " << failed << " failed\n";
    return passed > 0 && failed == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
