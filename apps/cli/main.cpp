#include <exception>
#include <new>

#include "arguments.h"
#include "base/terminal.h"
#include "console/console.h"
#include "console/loading.h"

namespace {

int run_command(int count, char** words) {
  using nybble::cli::report_error;
  try {
    nybble::cli::parse_arguments(count, words)();
    return 0;
  } catch (const nybble::cli::UsageError& error) {
    report_error(error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    report_error("out of memory; try a smaller --context, --low-bit type or model");
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return 1;
}

}  // namespace

int main(int count, char** words) {
  nybble::take_over_process();
  const int status = run_command(count, words);
  nybble::cli::abandon_background_work(status);
  return status;
}
