#pragma once

#include <string_view>

#include "interpreter.h"
#include "nybble/model.h"

namespace nybble::python {

inline const char* stage_name(Progress::Stage stage) {
  switch (stage) {
    case Progress::Stage::download:
      return "download";
    case Progress::Stage::quantize:
      return "quantize";
    case Progress::Stage::write:
      return "write";
    case Progress::Stage::sample:
      return "sample";
    case Progress::Stage::calibrate:
      return "calibrate";
    case Progress::Stage::measure:
      return "measure";
    case Progress::Stage::compile:
      break;
  }
  return "compile";
}

struct Options : LoadOptions {
  nb::object listener = nb::none();
};

// Calls work(options) without the GIL. Each report of progress is a chance to stop on Ctrl-C.
template <typename Work>
auto with_options(const Options& given, const Work& work) {
  const nb::object listener = given.listener;
  LoadOptions options = static_cast<const LoadOptions&>(given);
  options.on_progress = [&listener](const Progress& progress) {
    const Relocked guard;
    check_signals();
    if (listener.is_none()) return;
    listener(stage_name(progress.stage), lossy_text(progress.item), progress.done, progress.total);
  };
  options.on_warning = relock_and_warn;
  return unlocked([&] { return work(options); });
}

}  // namespace nybble::python
