#if defined(__x86_64__)
#include "kernels/simd/loops.hpp"

constinit const hetstage::kernels::Isa hetstage::kernels::avx2_isa = make_isa<32>("avx2");
#endif
