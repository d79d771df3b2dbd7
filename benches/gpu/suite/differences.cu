// Finds where two arrays of floating-point numbers differ.

enum Format { F32, F16, BF16 };

__device__ float widened(const unsigned char* array, size_t index, int format) {
    if (format == F32) return reinterpret_cast<const float*>(array)[index];
    unsigned short bits = reinterpret_cast<const unsigned short*>(array)[index];
    if (format == BF16) return __uint_as_float(unsigned(bits) << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Adds the number of differences to `found[0]`, and lowers `found[1]` to the index of the first.
extern "C" __global__ void differences(const unsigned char* got, const unsigned char* expected,
                                       size_t len, int format, float tolerance,
                                       unsigned long long* found) {
    size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= len) return;
    // A NaN on either side fails this comparison, and so counts as a difference.
    if (fabsf(widened(got, index, format) - widened(expected, index, format)) <= tolerance) return;
    atomicAdd(&found[0], 1ull);
    atomicMin(&found[1], (unsigned long long)index);
}
