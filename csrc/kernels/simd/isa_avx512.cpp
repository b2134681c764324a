#if defined(__x86_64__)
#include "kernels/simd/loops.hpp"

constinit const hetstage::kernels::Isa hetstage::kernels::avx512_isa = make_isa<64>("avx512");
#endif
