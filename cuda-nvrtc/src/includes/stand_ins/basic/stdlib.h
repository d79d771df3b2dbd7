#pragma once
// NVRTC has `malloc`, `free` and `abs` built in.
#include <cuda-safe-headers/stddef.h>
