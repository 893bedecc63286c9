#pragma once

#include <string>
#include <string_view>

#include "backends/openvino/c_api.h"
#include "base/this_system.h"

namespace nybble::openvino {

inline constexpr std::string_view kHowToInstall =
    kThisSystem == System::windows
        ? "run `pip install --no-deps --target . openvino` in the folder of nybble.exe, or `pip "
          "install openvino` in the active Python environment, or set NYBBLE_OPENVINO to the "
          "folder of OpenVINO's libraries"
        : "run `make openvino` in Nybble's source folder, or `pip install openvino` in the active "
          "Python environment, or set NYBBLE_OPENVINO to the folder of OpenVINO's libraries";

// OpenVINO's thread library loads a part of itself in a way that makes ASan end the process.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool kCanLoad = false;
#else
inline constexpr bool kCanLoad = true;
#endif

struct Library : c::Api {
  // Unless `status` is ok, throws ErrorKind::device: "OpenVINO could not ACTION: its message".
  void check(c::Status status, std::string_view action) const;

  std::string version;
  c::Core* core = nullptr;  // one for the process; its functions are safe from any thread
};

// Finds and loads OpenVINO on first use. Throws ErrorKind::device, saying why it could not.
const Library& library();

}  // namespace nybble::openvino
