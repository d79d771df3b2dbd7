"""Compiles CUDA C++ with the NVRTC that `CUDA_SAFE_NVRTC` names."""

import ctypes
import os
import re
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

# The sources are written for nvcc, which has the host's C headers.
C_HEADERS = dict.fromkeys(
    ["stdint.h", "cstdint", "stddef.h", "math.h", "cmath", "stdio.h", "assert.h", "float.h", "limits.h"],
    """#pragma once
#include <cuda/std/cstdint>
#include <cuda/std/cfloat>
#include <cuda/std/climits>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
using cuda::std::int8_t, cuda::std::int16_t, cuda::std::int32_t, cuda::std::int64_t;
using cuda::std::uint8_t, cuda::std::uint16_t, cuda::std::uint32_t, cuda::std::uint64_t;
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT1_2 0.70710678118654752440
#endif
""",
) | {"cuda.h": "", "limits": "#include <stdint.h>\nnamespace std { using cuda::std::numeric_limits; }"}


def compile_to_ptx(file, options=(), before="", after=""):
    library = Path(os.environ["CUDA_SAFE_NVRTC"])
    (builtins,) = library.parent.glob("libnvrtc-builtins.so.*")
    ctypes.CDLL(str(builtins))
    nvrtc, program = ctypes.CDLL(str(library)), c_void_p()

    def strings(texts):
        return (c_char_p * len(texts))(*(text.encode() for text in texts))

    def text(what):
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    headers = len(C_HEADERS), strings(C_HEADERS.values()), strings(C_HEADERS.keys())
    source = (before + file.read_text() + after).encode()
    nvrtc.nvrtcCreateProgram(byref(program), source, file.name.encode(), *headers)
    include = library.parent.parent / "include"
    options = ["-arch=compute_90", "-std=c++17", "-default-device", "-w", *options]
    options += [f"-I{folder}" for folder in (file.parent, include, include / "cccl")]
    assert nvrtc.nvrtcCompileProgram(program, len(options), strings(options)) == 0, text("ProgramLog")
    return text("PTX")


def pointer_masks(file, kernels):
    """For each kernel, a letter for each parameter: `p` for a pointer, and `v` for a value."""
    # As unused inline functions the kernels are only parsed, which is quick.
    before = "#undef __global__\n#define __global__ inline\n"
    before += "#undef __launch_bounds__\n#define __launch_bounds__(...)\n"
    after = """
template <class T> constexpr unsigned long long is_pointer = 0;
template <class T> constexpr unsigned long long is_pointer<T*> = 1;
template <class F> constexpr unsigned long long mask = 0;
template <class... A> constexpr unsigned long long mask_of() {
    unsigned long long bits = 1;
    ((bits = 2 * bits + is_pointer<A>), ...);
    return bits;
}
template <class... A> constexpr unsigned long long mask<void(A...)> = mask_of<A...>();
"""
    after += "".join(f"__device__ unsigned long long mask_{it} = mask<decltype({it})>;\n" for it in kernels)
    found = dict(re.findall(r" mask_(\w+) = (\d+);", compile_to_ptx(file, (), before, after)))
    return {it: bin(int(found[it]))[3:].translate(str.maketrans("01", "vp")) for it in kernels}
