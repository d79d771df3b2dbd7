#pragma once
// NVRTC has `memcpy` and `memset` built in.
#include <cuda-safe-headers/stddef.h>
