#pragma once
// Stands for the header of a host-only library. A kernel can use only the types that it brings in.
#if __has_include(<cuda_fp16.h>)
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
