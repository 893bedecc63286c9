#include "devices/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace nybble::placement {
namespace {

constexpr int kTypicalPrompt = 1024;
constexpr int kTypicalReply = 64;

// Each further device must save this share of a phase that it takes over: less is within the noise
// of a short measurement, and not worth another copy of the weights.
constexpr double kLeastSaving = 0.1;

struct Option {
  std::string name;
  Speed speed;
  MemoryPlan memory;
  std::optional<MemoryDomain> own_memory;
};

struct Cost {
  double prefill = 0;  // with the hand-over
  double decode = 0;

  double total() const { return prefill + decode; }
};

struct Pairing {
  const Option* prefill = nullptr;
  const Option* decode = nullptr;

  // The prompt's cache goes to the CPU, and from there to a second accelerator.
  double handover_seconds() const {
    return kTypicalPrompt * (prefill->speed.handover_seconds +
                             (prefill == decode ? 0 : decode->speed.handover_seconds));
  }

  Cost seconds() const {
    return {prefill->speed.prompt_seconds(kTypicalPrompt) + handover_seconds(),
            kTypicalReply * decode->speed.decode_seconds};
  }

  // The hand-over draws about what the CPU does while it decodes: both stream memory.
  Cost joules(const Speed& cpu) const {
    const double watts = cpu.decode_joules.value_or(0) / cpu.decode_seconds;
    return {kTypicalPrompt * prefill->speed.prompt_joules.value_or(0) + watts * handover_seconds(),
            kTypicalReply * decode->speed.decode_joules.value_or(0)};
  }

  MemoryUse memory() const {
    MemoryUse use;
    use.add(prefill->name, prefill->own_memory, prefill->memory);
    if (decode != prefill) use.add(decode->name, decode->own_memory, decode->memory);
    return use;
  }
};

class Judge {
 public:
  Judge(const Option& cpu, const Wishes& wishes, bool by_energy)
      : cpu_(&cpu), wishes_(wishes), by_energy_(by_energy) {}

  bool allows(const Pairing& pairing) const {
    if (wishes_.prefill_on_cpu && pairing.prefill != cpu_) return false;
    if (wishes_.decode_on_cpu && pairing.decode != cpu_) return false;
    const Cost seconds = pairing.seconds();
    const Cost alone = Pairing{cpu_, cpu_}.seconds();
    const MemoryUse memory = pairing.memory();
    if (memory.host().total() > wishes_.spare_bytes || !memory.shortage().empty()) return false;
    return seconds.total() <= alone.total() && seconds.decode <= alone.decode &&
           (pairing.prefill == cpu_ || seconds.prefill <= alone.prefill);
  }

  int accelerators(const Pairing& pairing) const {
    return static_cast<int>(pairing.prefill != cpu_) +
           static_cast<int>(pairing.decode != cpu_ && pairing.decode != pairing.prefill);
  }

  bool improves(const Pairing& pairing, const Pairing& best) const {
    const Cost now = cost(pairing);
    const Cost before = cost(best);
    if (now.total() >= before.total()) return false;
    return accelerators(pairing) == accelerators(best) ||
           now.prefill <= (1 - kLeastSaving) * before.prefill ||
           now.decode <= (1 - kLeastSaving) * before.decode;
  }

 private:
  Cost cost(const Pairing& pairing) const {
    return by_energy_ ? pairing.joules(cpu_->speed) : pairing.seconds();
  }

  const Option* cpu_;
  Wishes wishes_;
  bool by_energy_;
};

std::string describe(const Finding& finding, const Speed& cpu, const Wishes& wishes,
                     bool by_energy) {
  const std::string problem =
      finding.speed ? finding.shortage(wishes.spare_bytes) : finding.problem;
  if (!finding.speed || !problem.empty()) {
    return fmt::format("{} is left out ({})", finding.device, problem);
  }
  const Speed& speed = *finding.speed;
  std::string text =
      fmt::format("{} prefills at {:.2f}x and decodes at {:.2f}x the CPU's speed", finding.device,
                  cpu.prompt_seconds(kTypicalPrompt) / speed.prompt_seconds(kTypicalPrompt),
                  cpu.decode_seconds / speed.decode_seconds);
  if (by_energy) {
    text += fmt::format(", on {:.2f}x and {:.2f}x its energy",
                        speed.prompt_joules.value_or(0) / cpu.prompt_joules.value_or(1),
                        speed.decode_joules.value_or(0) / cpu.decode_joules.value_or(1));
  }
  return text + fmt::format(", with a hand-over of {:.0f} ms per 1,000 tokens",
                            1e6 * speed.handover_seconds);
}

}  // namespace

std::string describe_left_out(const Wishes& wishes) {
  std::string text;
  for (const auto& [device, why] : wishes.left_out) {
    text += fmt::format("; {} is left out ({})", device, why);
  }
  return text;
}

Choice choose(const Survey& survey, const Wishes& wishes) {
  std::vector<Option> options{{"cpu", survey.cpu, {}}};
  for (const Finding& finding : survey.findings) {
    if (!finding.speed || wishes.left_out.contains(finding.device)) continue;
    options.push_back({finding.device, *finding.speed, finding.memory, finding.own_memory});
  }
  const bool by_energy =
      wishes.goal == Goal::energy && std::ranges::all_of(options, [](const Option& option) {
        return option.speed.prompt_joules && option.speed.decode_joules;
      });

  const Judge judge(options.front(), wishes, by_energy);
  Pairing best{&options.front(), &options.front()};
  for (const int accelerators : {1, 2}) {
    for (const Option& prefill : options) {
      for (const Option& decode : options) {
        const Pairing pairing{&prefill, &decode};
        if (judge.accelerators(pairing) == accelerators && judge.allows(pairing) &&
            judge.improves(pairing, best)) {
          best = pairing;
        }
      }
    }
  }

  Choice choice{.prefill = best.prefill->name,
                .decode = best.decode->name,
                .reason = by_energy ? "measured to take the least energy, at no loss of speed"
                                    : "measured to be fastest",
                .memory = best.memory().host()};
  if (wishes.goal == Goal::energy && !by_energy) choice.reason += " (energy could not be read)";
  if (options.size() == 1) choice.reason = "the only device that can be used";
  for (const Finding& finding : survey.findings) {
    if (wishes.left_out.contains(finding.device)) continue;
    choice.reason += "; " + describe(finding, survey.cpu, wishes, by_energy);
  }
  choice.reason += describe_left_out(wishes);
  if (!choice.is_cpu_alone() && wishes.device_context > 0) {
    choice.reason += fmt::format("; past its first {} tokens, a sequence runs on the CPU",
                                 wishes.device_context);
  }
  return choice;
}

}  // namespace nybble::placement
