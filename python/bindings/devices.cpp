#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/openvino/openvino_backend.h"
#include "base/error.h"
#include "bindings.h"
#include "devices/registry.h"
#include "nybble/model.h"
#include "nybble/placement.h"

namespace nybble::python {
namespace {

const Device* device_named(const std::string& name) {
  const Device* device = find_device(name);
  if (device == nullptr) fail(ErrorKind::device, "this build has no back end for {}", name);
  return device;
}

}  // namespace

void bind_devices(nb::module_& module) {
  module.def("devices", [] { return unlocked(devices); });
  module.def("set_openvino_folder", openvino::set_library_hint, nb::arg("folder"));

  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("name", &DeviceInfo::name)
      .def_ro("description", &DeviceInfo::description)
      .def_ro("driver", &DeviceInfo::driver)
      .def_ro("usable", &DeviceInfo::usable)
      .def_ro("for_testing", &DeviceInfo::for_testing)
      .def_ro("problem", &DeviceInfo::problem);

  nb::class_<Device>(module, "Device")
      .def_static("named", device_named, nb::arg("name"), nb::rv_policy::reference)
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("has_int8_cache",
                   [](const Device& self) { return self.capabilities().keeps(CacheType::int8); })
      .def_prop_ro("compresses_cache",
                   [](const Device& self) { return self.capabilities().compacts; })
      .def_prop_ro("rounds_weights",
                   [](const Device& self) { return self.capabilities().own_group_size > 0; })
      .def_prop_ro(
          "guesses_only_if_asked",
          [](const Device& self) { return self.capabilities().row_cost == RowCost::unknown; })
      .def("problem", [](const Device& self) {
        return lossy_text(unlocked([&] { return self.probe().problem; }));
      });
}

}  // namespace nybble::python
