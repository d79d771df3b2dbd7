#pragma once
// GCC's header that includes the whole standard library.
#include <cuda-safe-headers/algorithm>
#include <cuda-safe-headers/array>
#include <cuda-safe-headers/bit>
#include <cuda-safe-headers/bitset>
#include <cuda-safe-headers/chrono>
#include <cuda-safe-headers/complex>
#include <cuda-safe-headers/concepts>
#include <cuda-safe-headers/errno.h>
#include <cuda-safe-headers/functional>
#include <cuda-safe-headers/inttypes.h>
#include <cuda-safe-headers/numbers>
#include <cuda-safe-headers/numeric>
#include <cuda-safe-headers/optional>
#include <cuda-safe-headers/span>
#include <cuda-safe-headers/string_view>
#include <cuda-safe-headers/variant>
