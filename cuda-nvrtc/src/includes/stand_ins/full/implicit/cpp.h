#pragma once
// With GCC's library, nvcc also declares these with no include.
#include <cuda-safe-headers/implicit/c.h>
#include <cuda-safe-headers/algorithm>

namespace std {
// GCC has built-in functions for these two, which not every NVRTC has.
template <class _Tp> __device__ _Tp* addressof(_Tp& __a) noexcept {
  return (_Tp*)&reinterpret_cast<const volatile char&>(__a);
}
#if __cplusplus >= 201703L
template <class _Tp> __device__ constexpr _Tp* launder(_Tp* __a) noexcept { return __a; }
#endif
}

#if __CUDA_SAFE_LIBCUDACXX
#include <cuda/std/cstddef>
namespace std {
using ::cuda::std::max_align_t;
using ::cuda::std::byte; using ::cuda::std::to_integer;
}
#endif
