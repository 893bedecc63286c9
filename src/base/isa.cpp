#include "base/isa.h"

#include <fmt/ranges.h>

#include <array>

#include "base/error.h"
#include "base/user_folders.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace nybble {
namespace {

#if defined(__x86_64__)
constexpr std::array kCompiled = {Isa::portable, Isa::avx2, Isa::avx_vnni, Isa::avx512_vnni};

struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers r;
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

// XCR0: which registers the system saves on a switch of threads.
unsigned saved_registers() {
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return saved;
}

bool has(unsigned word, unsigned bits) { return (word & bits) == bits; }

bool is_supported(Isa isa) {
  constexpr unsigned kFmaXsaveAvxF16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  constexpr unsigned kAvx2 = 1U << 5;
  constexpr unsigned kAvxVnni = 1U << 4;
  constexpr unsigned kAvx512FDqBwVl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
  constexpr unsigned kAvx512Vnni = 1U << 11;
  if (isa == Isa::portable) return true;
  if (!has(cpuid(1, 0).ecx, kFmaXsaveAvxF16c)) return false;
  const unsigned saved = saved_registers();
  const Registers features = cpuid(7, 0);
  if (!has(saved, 0x06) || !has(features.ebx, kAvx2)) return false;
  if (isa == Isa::avx_vnni) return features.eax >= 1 && has(cpuid(7, 1).eax, kAvxVnni);
  if (isa == Isa::avx512_vnni) {
    return has(saved, 0xE6) && has(features.ecx, kAvx512Vnni) && has(features.ebx, kAvx512FDqBwVl);
  }
  return true;
}
#elif defined(__aarch64__)
constexpr std::array kCompiled = {Isa::portable, Isa::neon_dot};

bool is_supported(Isa isa) {
  return isa == Isa::portable || (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}
#else
constexpr std::array kCompiled = {Isa::portable};

bool is_supported(Isa /*isa*/) { return true; }
#endif

}  // namespace

std::string_view isa_name(Isa isa) {
  constexpr std::array<std::string_view, 5> kNames = {"portable", "avx2", "avx_vnni", "avx512_vnni",
                                                      "neon_dot"};
  return kNames.at(static_cast<std::size_t>(isa));
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> supported;
  for (const Isa isa : kCompiled) {
    if (is_supported(isa)) supported.push_back(isa);
  }
  return supported;
}

Isa preferred_isa() {
  const std::string cap = environment_value("NYBBLE_ISA").value_or("");
  if (cap.empty()) return supported_isas().back();
  Isa best = Isa::portable;
  std::vector<std::string_view> names;
  for (const Isa isa : kCompiled) {
    if (is_supported(isa)) best = isa;
    if (isa_name(isa) == cap) return best;
    names.push_back(isa_name(isa));
  }
  fail(ErrorKind::invalid_argument, "NYBBLE_ISA is '{}'; set it to one of {}", cap,
       fmt::join(names, ", "));
}

}  // namespace nybble
