#include "kernels/simd/loops.hpp"

constinit const hetstage::kernels::Isa hetstage::kernels::portable_isa = make_isa<16>("portable");
