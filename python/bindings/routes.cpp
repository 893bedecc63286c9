#include "server/routes/routes.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "bindings.h"
#include "load_options.h"

namespace nybble::python {
namespace {

using SharedRoutes = Threaded<server::Routes>;
using HeaderBytes = std::vector<std::pair<nb::bytes, nb::bytes>>;

// HTTP carries bytes, which need not be UTF-8.
std::string from_wire(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes to_wire(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// One thread may close it while another waits in it; the GIL orders them.
class OpenExchange {
 public:
  explicit OpenExchange(server::Exchange exchange)
      : exchange_(std::make_unique<server::Exchange>(std::move(exchange))) {}

  bool admit() const { return hold().get().admit(); }

  bool add_body(const nb::bytes& piece) const {
    return hold().get().add_body({piece.c_str(), piece.size()});
  }

  nb::tuple head() const {
    const Threaded<server::Exchange> held = hold();
    server::Exchange& exchange = held.get();
    const server::ResponseHead head = unlocked([&] { return exchange.head(); });
    HeaderBytes headers;
    for (const auto& [name, value] : head.headers) {
      headers.emplace_back(to_wire(name), to_wire(value));
    }
    return nb::make_tuple(head.status, headers, head.streamed);
  }

  std::optional<nb::bytes> read() const {
    const Threaded<server::Exchange> held = hold();
    server::Exchange& exchange = held.get();
    const std::optional<std::string> piece = unlocked([&] { return exchange.read(); });
    return piece ? std::optional(to_wire(*piece)) : std::nullopt;
  }

  void close() {
    const Threaded<server::Exchange> last = std::exchange(exchange_, {});
    if (!last.empty()) last.get().cancel();
  }

 private:
  Threaded<server::Exchange> hold() const {
    if (exchange_.empty()) fail(ErrorKind::cancelled, "the exchange was closed");
    return exchange_;
  }

  Threaded<server::Exchange> exchange_;
};

SharedRoutes load_routes(const std::vector<std::string>& models, const Options& given,
                         server::RouteOptions route_options) {
  return SharedRoutes(with_options(given, [&](const LoadOptions& options) {
    return std::make_unique<server::Routes>(server::load_models(models, options),
                                            std::move(route_options));
  }));
}

OpenExchange open_exchange(const SharedRoutes& routes, const std::string& method,
                           const nb::bytes& target, const HeaderBytes& headers) {
  server::HttpRequest request{.method = method, .target = from_wire(target)};
  for (const auto& [name, value] : headers) {
    request.headers.emplace_back(from_wire(name), from_wire(value));
  }
  return OpenExchange(routes.get().open(std::move(request)));
}

}  // namespace

void bind_routes(nb::module_& module) {
  module.def("new_api_key", server::new_api_key);

  nb::class_<server::RouteOptions>(module, "RouteOptions")
      .def(nb::init<>())
      .def_rw("api_key", &server::RouteOptions::api_key)
      .def_rw("allowed_hosts", &server::RouteOptions::allowed_hosts)
      .def_rw("allowed_origins", &server::RouteOptions::allowed_origins)
      .def_rw("max_requests", &server::RouteOptions::max_requests)
      .def_rw("max_body_bytes", &server::RouteOptions::max_body_bytes)
      .def_rw("max_request_memory", &server::RouteOptions::max_request_memory)
      .def_rw("drop_old_turns", &server::RouteOptions::drop_old_turns)
      .def_rw("truncate_texts", &server::RouteOptions::truncate_texts)
      .def_rw("sampling", &server::RouteOptions::sampling)
      .def("check", server::check_route_options);

  nb::class_<OpenExchange>(module, "Exchange")
      .def("admit", &OpenExchange::admit)
      .def("add_body", &OpenExchange::add_body, nb::arg("piece"))
      .def("head", &OpenExchange::head)
      .def("read", &OpenExchange::read)
      .def("close", &OpenExchange::close);

  nb::class_<SharedRoutes>(module, "Routes")
      .def_static("load", load_routes, nb::arg("models"), nb::arg("options"),
                  nb::arg("route_options"))
      .def("open", open_exchange, nb::arg("method"), nb::arg("target"), nb::arg("headers"));
}

}  // namespace nybble::python
