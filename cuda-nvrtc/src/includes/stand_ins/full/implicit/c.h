#pragma once
// What nvcc declares before the first line of a file, through the C headers of <cuda_runtime.h>.

// Whether there is a libcu++. That of CUDA 11 is too small to stand for `std`, and that
// of CUDA 13 refuses a dialect before C++17.
#if __CUDACC_VER_MAJOR__ >= 12 && __cplusplus >= 201703L && __has_include(<cuda/std/version>)
#define __CUDA_SAFE_LIBCUDACXX 1
#else
#define __CUDA_SAFE_LIBCUDACXX 0
#endif

#include <cuda-safe-headers/implicit/math.h>
#include <cuda-safe-headers/cmath>
#include <cuda-safe-headers/cstdint>
#include <cuda-safe-headers/cstdio>
#include <cuda-safe-headers/cstdlib>
#include <cuda-safe-headers/cstring>
#include <cuda-safe-headers/limits>
#include <cuda-safe-headers/limits.h>

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned char u_char;
typedef unsigned short u_short;
typedef unsigned int u_int;
typedef unsigned long u_long;
typedef uint8_t u_int8_t;
typedef uint16_t u_int16_t;
typedef uint32_t u_int32_t;
typedef uint64_t u_int64_t;
typedef ptrdiff_t ssize_t;
typedef long off_t;
// libcu++ declares it again, in this form.
typedef long long time_t;
typedef struct { int quot, rem; } div_t;
typedef struct { long quot, rem; } ldiv_t;
typedef struct { long long quot, rem; } lldiv_t;

namespace std {
using ::clock; using ::clock_t; using ::time_t; using ::va_list;
using ::div_t; using ::ldiv_t; using ::lldiv_t;
template <> struct numeric_limits<char16_t> : __integer_limits<char16_t> {};
template <> struct numeric_limits<char32_t> : __integer_limits<char32_t> {};
template <> struct numeric_limits<wchar_t> : __integer_limits<wchar_t> {};
}

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define EOF (-1)
#define RAND_MAX 2147483647

#ifndef INT_LEAST8_MAX
#define INT_LEAST8_MIN INT8_MIN
#define INT_LEAST8_MAX INT8_MAX
#define UINT_LEAST8_MAX UINT8_MAX
#define INT_LEAST16_MIN INT16_MIN
#define INT_LEAST16_MAX INT16_MAX
#define UINT_LEAST16_MAX UINT16_MAX
#define INT_LEAST32_MIN INT32_MIN
#define INT_LEAST32_MAX INT32_MAX
#define UINT_LEAST32_MAX UINT32_MAX
#define INT_LEAST64_MIN INT64_MIN
#define INT_LEAST64_MAX INT64_MAX
#define UINT_LEAST64_MAX UINT64_MAX
#endif

// GCC's own names for the limits.
#ifndef __FLT_MAX__
#define __FLT_MAX__ 3.40282347e+38f
#define __FLT_MIN__ 1.17549435e-38f
#define __FLT_EPSILON__ 1.19209290e-07f
#define __DBL_MAX__ 1.7976931348623157e+308
#define __DBL_MIN__ 2.2250738585072014e-308
#define __DBL_EPSILON__ 2.2204460492503131e-16
#define __INT_MAX__ 2147483647
#endif
