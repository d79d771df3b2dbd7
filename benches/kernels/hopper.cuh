// Hopper's instructions, each behind a name. An `unsigned` address is one in shared memory.
#pragma once

#include "tiles.cuh"

// As in cuda.h.
struct alignas(64) CUtensorMap {
    unsigned long long opaque[16];
};

// An `mbarrier`. A phase ends once all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
    static constexpr int BYTES = 8;
    unsigned address;

    __device__ void init(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes)
                     : "memory");
    }

    // Arrives at this barrier's counterpart in a block of the cluster.
    __device__ void arrive_in(int block) const {
        unsigned remote;
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(block));
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote) : "memory");
    }

    // Waits for the end of the phase with this parity. On a new barrier, 1 has ended.
    __device__ void wait(unsigned parity) const {
        unsigned has_ended;
        do {
            asm volatile("{ .reg .pred ended;\n"
                         "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, ended; }"
                         : "=r"(has_ended)
                         : "r"(address), "r"(parity)
                         : "memory");
        } while (!has_ended);
    }
};

// Lets the copy engine see what this thread has written to shared memory.
__device__ inline void fence_for_copy_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Every thread of the cluster calls this. Then all may use the barriers that any has set up.
__device__ inline void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    fence_for_copy_engine();
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

// Fetches a map into the copy engine's cache, ahead of its first use.
__device__ inline void prefetch(const CUtensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Waits for the kernel before this one, and lets the next start to set itself up. A kernel that is
// launched with a programmatic dependency must touch no global memory before this.
__device__ inline void follow_previous_kernel() {
    asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
}

// How readily the L2 cache gives up the lines that a copy touches.
struct CachePolicy {
    unsigned long long bits;

    __device__ explicit CachePolicy(bool evict_first) {
        if (evict_first) {
            asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(bits));
        } else {
            asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(bits));
        }
    }
};

// A matrix as the copy engine sees it.
struct Tensor {
    const CUtensorMap& map;
    CachePolicy policy;
};

// Starts to copy the tile at `corner` to `target` in each of BLOCKS blocks, which are this one or
// the whole cluster. Each block's `arrived` counts the bytes.
template <int BLOCKS>
__device__ void load_tile(unsigned target, Tensor from, Position corner, Barrier arrived) {
    if constexpr (BLOCKS == 1) {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
                     "l"(&from.map), "r"(corner.column), "r"(corner.row), "r"(arrived.address),
                     "l"(from.policy.bits)
                     : "memory");
    } else {
        constexpr unsigned short EVERY_BLOCK = (1 << BLOCKS) - 1;
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(target),
                     "l"(&from.map), "r"(corner.column), "r"(corner.row), "r"(arrived.address),
                     "h"(EVERY_BLOCK), "l"(from.policy.bits)
                     : "memory");
    }
}

// Starts to copy `source` to the tile at `corner`. What falls outside the tensor is dropped.
__device__ inline void store_tile(Tensor to, Position corner, unsigned source) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint "
                 "[%0, {%1, %2}], [%3], %4;\n"
                 "cp.async.bulk.commit_group;" ::"l"(&to.map),
                 "r"(corner.column), "r"(corner.row), "r"(source), "l"(to.policy.bits)
                 : "memory");
}

// Waits until all but this thread's last PENDING stores have read their sources.
template <int PENDING>
__device__ void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Stores four 8 x 8 matrices. Each lane gives the address of one of their rows.
__device__ inline void store_matrices(unsigned row, const unsigned* pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

// Tells `wgmma` of a swizzled slab, from `address` in its first row. Sizes count pieces.
__device__ inline unsigned long long describe(unsigned address) {
    constexpr unsigned long long EIGHT_ROWS = 8 * PIECES, SWIZZLE_128 = 1, UNUSED_OFFSET = 1;
    return SWIZZLE_128 << 62 | EIGHT_ROWS << 32 | UNUSED_OFFSET << 16 |
           (address & 0x3ffff) / PIECE_BYTES;
}

// `wgmma` names each register of its result.
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define FIRST_64 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SECOND_64 \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// A warpgroup starts to multiply 64 x 16 of A by N x 16 of W. The product is added to `sums` if
// `adds` is set, and replaces them if not.
template <int N>
__device__ void start_product(float (&sums)[N / 2], unsigned a, unsigned w, int adds) {
    static_assert(N == 128 || N == 256, "each width needs its own list of registers");
    if constexpr (N == 128) {
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %66, 0;\n"
                     "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
                     "{" FIRST_64 "}, %64, %65, adds, 1, 1, 0, 0; }"
                     : SUMS_64(0)
                     : "l"(describe(a)), "l"(describe(w)), "r"(adds));
    } else {
        asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0;\n"
                     "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
                     "{" FIRST_64 ", " SECOND_64 "}, %128, %129, adds, 1, 1, 0, 0; }"
                     : SUMS_64(0), SUMS_64(64)
                     : "l"(describe(a)), "l"(describe(w)), "r"(adds));
    }
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last PENDING groups of products.
template <int PENDING>
__device__ void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that `wgmma` writes late. This keeps it from moving a use of `sums`
// above the wait.
template <int COUNT>
__device__ void pin(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}
