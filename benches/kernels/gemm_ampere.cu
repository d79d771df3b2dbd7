// A bf16 GEMM for compute capability 8.0 and later. tiles.cuh gives the problem.
//
// A block makes a TILE_M x TILE_N tile of C, and each of its warps 64 x 64 of that with `mma.sync`.
// Slabs travel to a ring of STAGES places in shared memory by `cp.async`, while earlier ones are
// used. Each step's operands travel on to registers during the step before.

#include "tiles.cuh"

constexpr int WARP_TILE = 64;
// `ldmatrix` moves 16 rows at a time.
constexpr int FRAGMENTS = WARP_TILE / 16;

// `mma` leaves each of four lanes with two of a fragment's eight columns. So over four fragments a
// lane has eight columns, and they are neighbours in C if W's rows take these places in the slab:
// row 8 * lane + 2 * fragment goes to 8 * fragment + 2 * lane, and the next row follows it.
__device__ constexpr int regrouped(int row) {
    return (row & ~0b11110) | (row & 0b110) << 2 | (row >> 2 & 0b110);
}

// Starts to copy the slab at `corner` of a `rows` x `k` matrix. What lies outside becomes zero.
template <int TILE, int THREADS, bool REGROUPS>
__device__ void copy_slab(unsigned slab, const bf16* matrix, int rows, int k, Position corner) {
    constexpr int ROWS_A_TURN = THREADS / PIECES;
    static_assert((ROWS_A_TURN & (ROWS_A_TURN - 1)) == 0, "`row` and `down` must share no bit");
    int row = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
    int column = corner.column + piece * (DEPTH / PIECES);
    int rows_left = column < k ? rows - corner.row - row : 0;
    size_t source = __cvta_generic_to_global(matrix + size_t(corner.row + row) * k + column);
    auto place = [](int row) { return REGROUPS ? regrouped(row) : row; };
    unsigned first = swizzled(place(row), piece);
    // Left to see that this advances evenly, the compiler keeps a pointer for each turn, and spills.
    asm volatile("" : "+l"(source));
    unsigned turn_bytes = ROWS_A_TURN * k * sizeof(bf16);
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_A_TURN; turn++) {
        int down = turn * ROWS_A_TURN;
        // That is `swizzled(place(row + down), piece)`, in a form whose parts the turns can share.
        unsigned target = slab + (first ^ place(down) % 8 * PIECE_BYTES) + place(down) * ROW_BYTES;
        // With a size of 0 it reads nothing, so the address may lie outside.
        asm volatile("{ .reg .u64 source; mad.wide.u32 source, %2, %3, %1;\n"
                     "cp.async.cg.shared.global [%0], [source], 16, %4; }" ::"r"(target),
                     "l"(source), "r"(turn_bytes), "r"(turn), "r"(down < rows_left ? 16 : 0)
                     : "memory");
    }
}

// Waits for all but this thread's last PENDING groups of copies.
template <int PENDING>
__device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four 8 x 8 matrices. Each lane gives the address of one of their rows.
__device__ inline void load_matrices(unsigned (&to)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row)
                 : "memory");
}

// A warp's operands for one step.
struct Operands {
    unsigned a[FRAGMENTS][4], w[FRAGMENTS][4];

    // The addresses are those of the warp's first rows.
    __device__ void load(unsigned a_rows, unsigned w_rows, int step) {
        int lane = threadIdx.x % WARP;
        // `mma` wants A's quarters in the order down, then across, and W's the other way round.
        a_rows += swizzled(lane % 16, 2 * step + lane / 16);
        w_rows += swizzled(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            load_matrices(a[i], a_rows + i * 16 * ROW_BYTES);
            load_matrices(w[i], w_rows + i * 16 * ROW_BYTES);
        }
    }

    __device__ void multiply(float (&sums)[FRAGMENTS][2 * FRAGMENTS][4]) const {
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
#pragma unroll
            for (int j = 0; j < 2 * FRAGMENTS; j++) {
                float* sum = sums[i][j];
                const unsigned* b = &w[j / 2][j % 2 * 2];
                asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                             "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                             : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                             : "r"(a[i][0]), "r"(a[i][1]), "r"(a[i][2]), "r"(a[i][3]), "r"(b[0]),
                               "r"(b[1]));
            }
        }
    }
};

// Writes four fragments, which make the 16 x 32 elements at `corner`.
template <bool IS_REGROUPED>
__device__ void store_fragments(DirectOutput output, Position corner, const float (*sums)[4]) {
    auto pair = [&](int fragment, int half) {
        return pack(sums[fragment][2 * half], sums[fragment][2 * half + 1]);
    };
    if constexpr (IS_REGROUPED) {
        int lane = threadIdx.x % WARP, column = corner.column + lane % 4 * 8;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = corner.row + half * 8 + lane / 4;
            uint4 piece = {pair(0, half), pair(1, half), pair(2, half), pair(3, half)};
            if (row < output.m && column < output.n) {
                *reinterpret_cast<uint4*>(output.c + size_t(row) * output.n + column) = piece;
            }
        }
    } else {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            output.store_fragment({corner.row, corner.column + 8 * i}, pair(i, 0), pair(i, 1));
        }
    }
}

// One block a tile, with STAGES * (TILE_M + TILE_N) * ROW_BYTES of dynamic shared memory.
// IS_ALIGNED promises that every row of C starts on 16 bytes, and then each store writes that many.
template <int TILE_M, int TILE_N, int STAGES, int BAND, bool IS_ALIGNED>
__global__ void __launch_bounds__(TILE_M * TILE_N / (WARP_TILE * WARP_TILE) * WARP, 1)
    gemm_ampere(const bf16* a, const bf16* w, bf16* c, int m, int n, int k) {
    constexpr int WARPS_ACROSS = TILE_N / WARP_TILE;
    constexpr int THREADS = TILE_M / WARP_TILE * WARPS_ACROSS * WARP;
    constexpr int A_BYTES = TILE_M * ROW_BYTES, STAGE_BYTES = A_BYTES + TILE_N * ROW_BYTES;
    extern __shared__ __align__(128) char memory[];
    unsigned ring = __cvta_generic_to_shared(memory);

    Position tile = tile_position<BAND>(blockIdx.x, divide_up(m, TILE_M), divide_up(n, TILE_N));
    Position corner = {tile.row * TILE_M, tile.column * TILE_N};
    int warp = threadIdx.x / WARP;
    Position part = {warp / WARPS_ACROSS * WARP_TILE, warp % WARPS_ACROSS * WARP_TILE};

    auto stage_of = [&](unsigned slab) { return ring + slab % STAGES * STAGE_BYTES; };
    // Slabs past the last are zeros, which keeps the count of pending groups the same to the end.
    auto copy_a = [&](int slab) {
        copy_slab<TILE_M, THREADS, false>(stage_of(slab), a, m, k, {corner.row, slab * DEPTH});
    };
    auto copy_w_and_commit = [&](int slab) {
        copy_slab<TILE_N, THREADS, IS_ALIGNED>(stage_of(slab) + A_BYTES, w, n, k,
                                               {corner.column, slab * DEPTH});
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    auto load = [&](Operands& operands, int slab, int step) {
        if (step == 0) {
            // Past the barrier this slab has arrived, and no warp reads the one before it.
            wait_for_copies<STAGES - 2>();
            __syncthreads();
        }
        unsigned stage = stage_of(slab);
        operands.load(stage + part.row * ROW_BYTES, stage + A_BYTES + part.column * ROW_BYTES, step);
    };

    float sums[FRAGMENTS][2 * FRAGMENTS][4] = {};
    Operands operands[2];
    for (int slab = 0; slab < STAGES - 1; slab++) copy_a(slab), copy_w_and_commit(slab);
    load(operands[0], 0, 0);
#pragma unroll 1
    for (int slab = 0; slab < divide_up(k, DEPTH); slab++) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            load(operands[(step + 1) % 2], slab + (step + 1) / STEPS, (step + 1) % STEPS);
            if (step == 0) copy_a(slab + STAGES - 1);
            if (step == 1) copy_w_and_commit(slab + STAGES - 1);
            operands[step % 2].multiply(sums);
        }
    }
    wait_for_copies<0>();

    DirectOutput output = {c, m, n};
#pragma unroll
    for (int i = 0; i < FRAGMENTS; i++) {
#pragma unroll
        for (int j = 0; j < 2 * FRAGMENTS; j += 4) {
            Position at = {corner.row + part.row + 16 * i, corner.column + part.column + 8 * j};
            store_fragments<IS_ALIGNED>(output, at, &sums[i][j]);
        }
    }
}
