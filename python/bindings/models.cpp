#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "load/model_state.h"
#include "load/save.h"
#include "load_options.h"
#include "nybble/measure.h"
#include "nybble/placement.h"

namespace nybble::python {
namespace {

using std::filesystem::path;
using SharedModel = Threaded<Model>;

SharedModel load(const path& model, const Options& given) {
  return SharedModel(with_options(given, [&](const LoadOptions& options) {
    return std::make_unique<Model>(Model::load(model.string(), options));
  }));
}

SharedModel from_tensors(const std::string& config, const std::map<std::string, AnyArray>& arrays,
                         const Options& given) {
  std::map<std::string, TensorView> tensors;
  for (const auto& [name, array] : arrays) tensors[name] = view_of(array);
  return SharedModel(with_options(given, [&](const LoadOptions& options) {
    return std::make_unique<Model>(load_tensors(config, tensors, options));
  }));
}

SharedModel reload(const SharedModel& shared, const Options& given) {
  const Model& model = shared.get();
  return SharedModel(with_options(given, [&](const LoadOptions& options) {
    return std::make_unique<Model>(model.reload(options));
  }));
}

ModelInfo inspect(const path& model, const Options& given) {
  return with_options(
      given, [&](const LoadOptions& options) { return Model::inspect(model.string(), options); });
}

ModelInfo convert(const path& model, const path& folder, const Options& given) {
  return with_options(given, [&](const LoadOptions& options) {
    return Model::convert(model.string(), folder, options);
  });
}

EventStream submit(const SharedModel& shared, const ShapedRequest& given) {
  const Model& model = shared.get();
  for (const std::size_t width : given.splice_widths) {
    if (std::cmp_equal(width, model.info().hidden_size)) continue;
    fail(ErrorKind::invalid_argument, "the embeddings are {} wide, but this model's are {}", width,
         model.info().hidden_size);
  }
  Request request = static_cast<const Request&>(given);
  return EventStream(unlocked([&] { return model.submit(std::move(request)); }));
}

// Unlike Model::save(), it stops on Ctrl-C.
void save(const SharedModel& shared, const path& folder) {
  const Model& model = shared.get();
  with_options(Options(), [&](const LoadOptions& options) {
    save_model(Model::State::of(model), folder, Reporter::of(options));
  });
}

FloatArray embeddings(const SharedModel& shared, const std::vector<TokenId>& ids) {
  const Model& model = shared.get();
  return to_matrix(unlocked([&] { return read_embeddings(model, ids); }), ids.size(),
                   static_cast<std::size_t>(model.info().hidden_size));
}

int tile_tokens(const SharedModel& shared, const Image& tile) {
  return count_tile_tokens(shared.get(), tile);
}

FloatArray tile_rows(const SharedModel& shared, const Image& tile) {
  const Model& model = shared.get();
  return to_matrix(unlocked([&] { return encode_tile(model, tile); }),
                   static_cast<std::size_t>(count_tile_tokens(model, tile)),
                   static_cast<std::size_t>(model.info().hidden_size));
}

Perplexity perplexity(const SharedModel& shared, const nb::str& text, int window,
                      const SharedModel* reference) {
  const Model& model = shared.get();
  const std::string_view bytes = utf8(text);
  const PerplexityOptions options{.window = window,
                                  .reference = reference != nullptr ? &reference->get() : nullptr,
                                  .on_progress = [](auto...) { poll_signals(); }};
  return unlocked([&] { return measure_perplexity(model, bytes, options); });
}

void bind_settings(nb::module_& module) {
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("family", &ModelInfo::family)
      .def_prop_ro("folder",
                   [](const ModelInfo& info) {
                     return info.folder.empty() ? std::nullopt : std::optional(info.folder);
                   })
      .def_ro("parameters", &ModelInfo::parameters)
      .def_ro("low_bit", &ModelInfo::low_bit)
      .def_ro("bits_per_weight", &ModelInfo::bits_per_weight)
      .def_ro("layers", &ModelInfo::layers)
      .def_ro("hidden_size", &ModelInfo::hidden_size)
      .def_ro("vocabulary", &ModelInfo::vocabulary)
      .def_ro("trained_context", &ModelInfo::trained_context)
      .def_ro("context", &ModelInfo::context)
      .def_ro("cache_tokens", &ModelInfo::cache_tokens)
      .def_ro("memory_budget", &ModelInfo::memory_budget)
      .def_ro("kv_cache", &ModelInfo::kv_cache)
      .def_ro("weight_bytes", &ModelInfo::weight_bytes)
      .def_ro("cache_bytes", &ModelInfo::cache_bytes)
      .def_ro("scratch_bytes", &ModelInfo::scratch_bytes)
      .def_ro("prefill_device", &ModelInfo::prefill_device)
      .def_ro("decode_device", &ModelInfo::decode_device)
      .def_ro("device_reason", &ModelInfo::device_reason)
      .def_ro("instruction_set", &ModelInfo::instruction_set)
      .def_ro("threads", &ModelInfo::threads)
      .def_ro("sampling", &ModelInfo::sampling)
      .def_ro("chat_sampling", &ModelInfo::chat_sampling)
      .def_ro("stop_tokens", &ModelInfo::stop_tokens)
      .def_ro("kl_divergence", &ModelInfo::kl_divergence)
      .def_ro("load_seconds", &ModelInfo::load_seconds)
      .def_ro("vision_device", &ModelInfo::vision_device)
      .def_ro("vision_low_bit", &ModelInfo::vision_low_bit)
      .def_ro("draft", &ModelInfo::draft)
      .def_ro("image_tokens", &ModelInfo::image_tokens);

  nb::class_<Activity>(module, "Activity")
      .def_ro("running_requests", &Activity::running_requests)
      .def_ro("waiting_requests", &Activity::waiting_requests)
      .def_ro("used_cache_tokens", &Activity::used_cache_tokens);

  nb::class_<Placement>(module, "Placement")
      .def_ro("prefill_device", &Placement::prefill_device)
      .def_ro("decode_device", &Placement::decode_device)
      .def_ro("reason", &Placement::reason)
      .def_ro("settled", &Placement::settled);

  nb::class_<Perplexity>(module, "Perplexity")
      .def_ro("scored_tokens", &Perplexity::scored_tokens)
      .def_ro("perplexity", &Perplexity::perplexity)
      .def_ro("reference_perplexity", &Perplexity::reference_perplexity)
      .def_ro("kl_divergence", &Perplexity::kl_divergence)
      .def_ro("top1_agreement", &Perplexity::top1_agreement);
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "token_bytes",
          [](const Tokenizer& tokenizer, TokenId id) {
            const std::string bytes = tokenizer.token_bytes(id);
            return nb::bytes(bytes.data(), bytes.size());
          },
          nb::arg("id"))
      .def_static(
          "load",
          [](const path& model, const Options& given) {
            return with_options(given, [&](const LoadOptions& options) {
              return Tokenizer::load(model.string(), options);
            });
          },
          nb::arg("model"), nb::arg("options"))
      .def(
          "encode",
          [](const Tokenizer& self, const nb::str& text, bool add_special) {
            return unlocked([&, bytes = utf8(text)] { return self.encode(bytes, add_special); });
          },
          nb::arg("text"), nb::arg("add_special"))
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<TokenId>& ids, bool skip_special) {
            return unlocked([&] { return self.decode(ids, skip_special); });
          },
          nb::arg("ids"), nb::arg("skip_special"))
      .def_prop_ro("has_chat_template", &Tokenizer::has_chat_template)
      .def(
          "chat_json",
          [](const Tokenizer& self, const nb::str& conversation) {
            ChatPrompt prompt =
                unlocked([&, json = utf8(conversation)] { return self.chat_json(json); });
            return std::pair(std::move(prompt.text), std::move(prompt.ids));
          },
          nb::arg("conversation"));
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_settings(module);
  bind_tokenizer(module);

  nb::class_<SharedModel>(module, "Model")
      .def_static("load", load, nb::arg("model"), nb::arg("options"))
      .def_static("from_tensors", from_tensors, nb::arg("config"), nb::arg("tensors"),
                  nb::arg("options"))
      .def_static("inspect", inspect, nb::arg("model"), nb::arg("options"))
      .def_static("convert", convert, nb::arg("model"), nb::arg("folder"), nb::arg("options"))
      // Copies, so that neither keeps the weights in memory.
      .def_prop_ro("info", [](const SharedModel& self) { return self.even_if_forked().info(); })
      .def_prop_ro("tokenizer", [](const SharedModel& self) { return self.get().tokenizer(); })
      .def_prop_ro("prompt_tokenizer",
                   [](const SharedModel& self) { return self.get().prompt_tokenizer(); })
      .def_prop_ro("has_tokenizer",
                   [](const SharedModel& self) { return self.even_if_forked().has_tokenizer(); })
      .def("reload", reload, nb::arg("options"))
      .def("submit", submit, nb::arg("request"))
      .def("activity", [](const SharedModel& self) { return self.get().activity(); })
      .def("placement", [](const SharedModel& self) { return current_placement(self.get()); })
      .def("save", save, nb::arg("folder"))
      .def(
          "stepping_cache_tokens",
          [](const SharedModel& shared, int sequences) {
            return stepping_cache_tokens(shared.get(), sequences);
          },
          nb::arg("sequences"))
      .def("embeddings", embeddings, nb::arg("ids"))
      .def("tile_tokens", tile_tokens, nb::arg("tile"))
      .def("tile_rows", tile_rows, nb::arg("tile"))
      .def("perplexity", perplexity, nb::arg("text"), nb::arg("window"),
           nb::arg("reference").none());
}

}  // namespace nybble::python
