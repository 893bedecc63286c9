#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "nybble/placement.h"
#include "server/routes/routes.h"

namespace nybble::server {

enum class Task : std::uint8_t { generate, embed, rerank };

// A served model and what it can do.
struct Offer : ServedModel {
  explicit Offer(const ServedModel& served);

  const Model& model() const { return std::get<Model>(engine); }
  const Encoder& encoder() const { return std::get<Encoder>(engine); }
  Placement placement() const;
  // Ollama's names for what the model can do, plus "chat" and "rerank".
  std::vector<std::string> capabilities() const;

  Task task = Task::generate;
  bool sees = false;
  // What its chat template does.
  bool chats = false;
  bool takes_tools = false;
  bool shows_calls = false;        // of earlier turns
  bool switches_thinking = false;  // by enable_thinking
  bool always_thinks = false;
};

// The form in which names are compared. It ignores case, and Ollama's ":latest".
std::string name_key(std::string_view name);

// Throws Error if there is no name, or if two are the same.
void check_model_names(const std::vector<std::string>& names);

class Catalog {
 public:
  explicit Catalog(const std::vector<ServedModel>& models);

  const std::vector<Offer>& offers() const { return offers_; }
  std::time_t created() const { return created_; }

  // A hub id's owner may be left out. These throw a Refusal.
  const Offer& named(std::string_view name) const;
  // With no name, the first that does the task.
  const Offer& find(const std::optional<std::string>& name, Task task) const;

 private:
  std::vector<Offer> offers_;
  std::time_t created_ = std::time(nullptr);
};

}  // namespace nybble::server
