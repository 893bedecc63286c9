#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <utility>

#include "arrays.h"
#include "bindings.h"
#include "nybble/error.h"

namespace nybble::python {
namespace {

constexpr double kSecondsBetweenSignalChecks = 0.05;

const char* kind_name(const Event& event) {
  if (event.kind == Event::Kind::token) return "token";
  return event.kind == Event::Kind::logits ? "logits" : "finished";
}

auto tool_call_pieces(const Event& event) {
  std::vector<std::tuple<int, std::string, std::string>> pieces;
  pieces.reserve(event.tool_calls.size());
  for (const auto& [index, name, arguments] : event.tool_calls)
    pieces.emplace_back(index, name, arguments);
  return pieces;
}

}  // namespace

nb::object EventStream::next() {
  // Another reader may take the event before this one has the GIL back.
  while (!stream_.empty() && !stream_.get().wait(0)) {
    const Threaded<Stream> held = stream_;  // another thread may close it meanwhile
    Stream& stream = held.get();
    check_signals();
    unlocked([&] { return stream.wait(kSecondsBetweenSignalChecks); });
  }
  std::optional<Event> event;
  try {
    if (!stream_.empty()) event = stream_.get().next();
  } catch (const Error&) {
    close();
    throw;
  }
  // An ended stream should not keep the model's memory.
  if (!event || event->kind == Event::Kind::finished) close();
  if (!event) throw nb::stop_iteration();
  return nb::cast(*std::move(event));
}

void EventStream::close() { const Threaded<Stream> last = std::exchange(stream_, {}); }

void bind_requests(nb::module_& module) {
  nb::class_<Summary>(module, "Summary")
      .def_prop_ro("reason",
                   [](const Summary& summary) { return finish_reason_name(summary.reason); })
      .def_ro("prompt_tokens", &Summary::prompt_tokens)
      .def_ro("cached_tokens", &Summary::cached_tokens)
      .def_ro("first_token_seconds", &Summary::first_token_seconds)
      .def_ro("total_seconds", &Summary::total_seconds)
      .def_ro("prefill_device", &Summary::prefill_device)
      .def_ro("decode_device", &Summary::decode_device)
      .def_ro("handover_seconds", &Summary::handover_seconds)
      .def_ro("drafted_tokens", &Summary::drafted_tokens)
      .def_ro("accepted_tokens", &Summary::accepted_tokens)
      .def_ro("encoded_images", &Summary::encoded_images)
      .def_ro("image_seconds", &Summary::image_seconds);

  nb::class_<Event>(module, "Event")
      .def_prop_ro("kind", kind_name)
      .def_ro("token", &Event::token)
      .def_ro("logprob", &Event::logprob)
      .def_ro("text", &Event::text)
      .def_prop_ro("top_logprobs", [](const Event& event) { return pairs_of(event.top_logprobs); })
      .def_ro("reasoning", &Event::reasoning)
      .def_prop_ro("tool_calls", tool_call_pieces)
      .def_ro("position", &Event::position)
      .def_prop_ro(
          "logits",
          [](Event& event) { return FloatArray(event.logits.data(), {event.logits.size()}); })
      .def_ro("summary", &Event::summary);

  nb::class_<EventStream>(module, "Stream")
      .def("__iter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__next__", &EventStream::next)
      .def("close", &EventStream::close);
}

}  // namespace nybble::python
