// Single-threaded GEMM for row-major matrices that fit the cache.
#pragma once

#include "core/cpu/matrix.h"

namespace foveal::cpu::FOVEAL_ISA {

/// c = a * b, or c += a * b, where a is (rows, depth) and b is (depth, columns).
template <typename T>
void multiply(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c, bool adds);

/// c += a * transpose(b), for a c too narrow to fill a vector. `depth` is a whole number of vectors.
template <typename T>
void add_row_products(int64_t rows, int64_t columns, int64_t depth, Matrix<T> a, Matrix<T> b, Matrix<T> c);

}  // namespace foveal::cpu::FOVEAL_ISA
