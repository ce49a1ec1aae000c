// Compiled once for each instruction set, like kernels.cc.

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/integer_multiply.h"
#include "kernels/cpu/simd/quantize.h"

namespace sluice::cpu {

extern constinit const IntegerKernelTable SLUICE_ISA_TABLE = {
    .panel_rows = SLUICE_ISA::kPanelRows,
    .quantize = SLUICE_ISA::Quantize,
    .multiply = SLUICE_ISA::MultiplyIntegers,
};

}  // namespace sluice::cpu
