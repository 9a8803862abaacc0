#include "engines/points/cpu/across_points/kernels.h"

template class foveal::cpu::FOVEAL_ISA::AcrossPoints<double>;
