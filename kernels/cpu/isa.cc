#include "kernels/cpu/isa.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "kernels/devices.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace sluice {
namespace {

std::vector<const cpu::KernelTable*> SupportedTables() {
  std::vector<const cpu::KernelTable*> tables;
#if defined(__x86_64__)
  unsigned unused = 0;
  unsigned features = 0;
  const bool f16c = __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c) {
    if (__builtin_cpu_supports("avx512f")) tables.push_back(&cpu::kAvx512Kernels);
    tables.push_back(&cpu::kAvx2Kernels);
  }
#endif
  tables.push_back(&cpu::kPortableKernels);
  return tables;
}

}  // namespace

std::vector<std::string> SupportedCpuIsas() {
  std::vector<std::string> names;
  for (const cpu::KernelTable* table : SupportedTables()) names.emplace_back(table->name);
  return names;
}

absl::StatusOr<const cpu::KernelTable*> cpu::SelectKernels(const std::string& isa) {
  for (const KernelTable* table : SupportedTables()) {
    if (isa.empty() || isa == table->name) return table;
  }
  return InvalidArgument("this processor cannot run --cpu-isa ", isa, "; it runs ",
                         absl::StrJoin(SupportedCpuIsas(), ", "), ".");
}

const cpu::IntegerKernelTable& cpu::IntegerKernelsFor([[maybe_unused]] const KernelTable& kernels) {
#if defined(__x86_64__)
  const bool vnni = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512vl");
  if (&kernels == &kAvx512Kernels && vnni) return kVnniIntegerKernels;
  if (&kernels != &kPortableKernels) return kAvx2IntegerKernels;
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return kNeonDotIntegerKernels;
#endif
  return kPortableIntegerKernels;
}

}  // namespace sluice
