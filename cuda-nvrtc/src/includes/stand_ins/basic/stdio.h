#pragma once
// NVRTC has `printf` built in.
#include <cuda-safe-headers/stddef.h>
