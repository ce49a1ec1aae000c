// Compiled once for each instruction set, with SLUICE_ISA and SLUICE_ISA_TABLE naming it.

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/attend.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/simd/probes.h"
#include "kernels/cpu/simd/rowwise.h"

#define SLUICE_QUOTE(name) SLUICE_QUOTE_EXPANDED(name)
#define SLUICE_QUOTE_EXPANDED(name) #name

namespace sluice::cpu {

namespace isa = SLUICE_ISA;

extern constinit const KernelTable SLUICE_ISA_TABLE = {
    .name = SLUICE_QUOTE(SLUICE_ISA),
    .fused_multiply_add = isa::kFusedMultiplyAdd,
    .panel_rows = isa::kPanelRows,
    .tile_tokens = isa::kTileTokens,
    .streaming_tokens = isa::kStreamingTokens,
    .multiply = isa::Multiply,
    .attend = isa::Attend,
    .add_norm = isa::AddNorm,
    .gelu_erf = isa::GeluErf,
    .gelu_tanh = isa::GeluTanh,
    .gated_silu = isa::GatedSilu,
    .rotate = isa::Rotate,
    .maximum = isa::Maximum,
    .all_finite = isa::AllFinite,
    .exponentiate = isa::Exponentiate,
    .read_memory = isa::ReadMemory,
    .spin_multiply_adds = isa::SpinMultiplyAdds,
};

}  // namespace sluice::cpu
