// A bf16 GEMM for sm_90a. tiles.cuh gives the problem.
//
// One block stays on each multiprocessor, and makes one 128 x TILE_N tile of C after another. Its
// three warpgroups have two roles:
//
// - The producer has the copy engine fill a ring of STAGES places with slabs of A and W. It runs
//   ahead into the next tile.
// - Two consumers each multiply 64 rows with `wgmma`, straight from the ring. They write a tile out
//   while the tensor cores work on the next.
//
// Each stage has a `full` barrier, for which the consumers wait, and an `empty` one, for which the
// producer does. The CLUSTER blocks of a cluster take tiles one below the other, which need the same
// slabs of W. Each block fetches a share of those for all, so a stage is empty only when every
// consumer in the cluster is done with it.

#include "hopper.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int CONSUMERS = 2;
constexpr int CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP;
constexpr int THREADS = (1 + CONSUMERS) * WARPGROUP;
constexpr int WARP_ROWS = 16;
constexpr int TILE_M = CONSUMER_WARPS * WARP_ROWS;

// The swizzle follows addresses, and repeats after this many bytes.
constexpr unsigned ALIGNMENT = 8 * ROW_BYTES;

// EVICT_FIRST names a matrix that the L2 cache should drop before the others.
enum class Matrix { none, a, w, c };

// A stage of the ring, and how often the ring has been gone round.
template <int TILE_N, int STAGES>
struct Cursor {
    static constexpr int A_BYTES = TILE_M * ROW_BYTES;
    static constexpr int STAGE_BYTES = A_BYTES + TILE_N * ROW_BYTES;
    unsigned slabs, barriers;
    unsigned stage = 0, parity = 0;

    __device__ unsigned a() const { return slabs + stage * STAGE_BYTES; }
    __device__ unsigned w() const { return a() + A_BYTES; }
    __device__ Barrier full() const { return {barriers + stage * Barrier::BYTES}; }
    __device__ Barrier empty() const { return {full().address + STAGES * Barrier::BYTES}; }

    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

// A warp writes C in parts of WARP_ROWS x DEPTH elements, of which each lane holds so many pairs.
constexpr int PART_PAIRS = WARP_ROWS * DEPTH / WARP / 2;

// C, written by the copy engine while the warp goes on. Its rows must start on 16 bytes.
//
// Each warp has two slots of its own in shared memory, which parts take in turn. A tile has an even
// number of parts, so the turns carry on from one tile to the next.
struct MappedOutput {
    static constexpr int SLOT_BYTES = WARP_ROWS * ROW_BYTES;
    static constexpr int WARP_BYTES = 2 * SLOT_BYTES;
    Tensor c;

    __device__ void store_part(int part, Position corner, const unsigned* pairs, unsigned slots) const {
        int lane = threadIdx.x % WARP;
        unsigned slot = slots + part % 2 * SLOT_BYTES;
        if (lane == 0) wait_for_stores<1>();
        __syncwarp();
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            store_matrices(slot + swizzled(lane % 16, 2 * step + lane / 16), pairs + 4 * step);
        }
        fence_for_copy_engine();
        __syncwarp();
        if (lane == 0) store_tile(c, corner, slot);
    }

    // Shared memory must outlast the stores that read it.
    __device__ void finish() const { wait_for_stores<0>(); }
};

// C, where no tensor map can describe it.
struct UnalignedOutput : DirectOutput {
    static constexpr int WARP_BYTES = 0;

    __device__ void store_part(int, Position corner, const unsigned* pairs, unsigned) const {
#pragma unroll
        for (int i = 0; i < PART_PAIRS; i += 2) {
            store_fragment({corner.row, corner.column + 4 * i}, pairs[i], pairs[i + 1]);
        }
    }

    __device__ void finish() const {}
};

// What a warp has yet to write of its last tile. Rounded, it fits in the spare registers.
template <int TILE_N, class Output>
struct Backlog {
    static constexpr int PARTS = TILE_N / DEPTH, PAIRS = PARTS * PART_PAIRS;
    Output output;
    unsigned slots;
    bool has_tile = false;
    Position corner = {};
    unsigned pairs[PAIRS] = {};

    __device__ void take(const float* sums) {
        has_tile = true;
#pragma unroll
        for (int i = 0; i < PAIRS; i++) pairs[i] = pack(sums[2 * i], sums[2 * i + 1]);
    }

    // Registers cannot be indexed, so `part` must be known when compiling.
    __device__ void store_part(int part) const {
        if (!has_tile) return;
        Position at = {corner.row, corner.column + part * DEPTH};
        output.store_part(part, at, pairs + part * PART_PAIRS, slots);
    }
};

template <int TILE_N, int STAGES, int CLUSTER, int BAND, Matrix EVICT_FIRST>
struct Gemm {
    using Ring = Cursor<TILE_N, STAGES>;
    int m, n, k;

    __device__ static int place_in_cluster() { return blockIdx.x % CLUSTER; }

    __device__ static Tensor tensor(const CUtensorMap& map, Matrix which) {
        return {map, CachePolicy(which == EVICT_FIRST)};
    }

    __device__ int tile_rows() const { return divide_up(m, CLUSTER * TILE_M); }
    __device__ int tile_columns() const { return divide_up(n, TILE_N); }

    // Calls `work` with the number of each of this cluster's tiles.
    template <class Work>
    __device__ void for_each_tile(Work work) const {
        int tiles = tile_rows() * tile_columns();
        for (int i = blockIdx.x / CLUSTER; i < tiles; i += gridDim.x / CLUSTER) work(i);
    }

    // Where this block's share of a tile starts. That may be below C, since the blocks of a cluster
    // must keep step.
    __device__ Position corner_of(int index) const {
        Position tile = tile_position<BAND>(index, tile_rows(), tile_columns());
        return {(tile.row * CLUSTER + place_in_cluster()) * TILE_M, tile.column * TILE_N};
    }

    // One thread runs this.
    __device__ void produce(Ring ring, Tensor a, Tensor w) const {
        int share = place_in_cluster() * (TILE_N / CLUSTER);
        for_each_tile([&](int tile) {
            Position corner = corner_of(tile);
            for (int column = 0; column < k; column += DEPTH, ring.advance()) {
                ring.empty().wait(ring.parity ^ 1);
                ring.full().arrive_expecting(Ring::STAGE_BYTES);
                load_tile<1>(ring.a(), a, {corner.row, column}, ring.full());
                load_tile<CLUSTER>(ring.w() + share * ROW_BYTES, w, {corner.column + share, column},
                                   ring.full());
            }
        });
        // The block must stay while others can still arrive at its barriers.
        for (int i = 0; i < STAGES; i++, ring.advance()) ring.empty().wait(ring.parity ^ 1);
    }

    // `warp` counts the consumers' warps.
    template <class Output>
    __device__ void consume(Ring ring, int warp, Backlog<TILE_N, Output> backlog) const {
        int lane = threadIdx.x % WARP;
        unsigned own_rows = warp / 4 * (TILE_M / CONSUMERS) * ROW_BYTES;
        auto release = [&](Barrier empty) {
            if (lane < CLUSTER) empty.arrive_in(lane);
        };
        float sums[TILE_N / 2] = {};
        Barrier previous = {};
        auto multiply_slab = [&](bool is_first) {
            ring.full().wait(ring.parity);
            begin_products();
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                unsigned offset = 2 * step * PIECE_BYTES;
                start_product<TILE_N>(sums, ring.a() + own_rows + offset, ring.w() + offset,
                                      !is_first || step > 0);
            }
            commit_products();
            // This slab's products stay in flight, so the tensor cores never run dry.
            wait_for_products<1>();
            if (!is_first) release(previous);
            previous = ring.empty();
            ring.advance();
        };
        constexpr int PARTS = decltype(backlog)::PARTS;
        for_each_tile([&](int tile) {
            // Each of the first slabs hides the store of one part of the last tile. There may be
            // fewer slabs than parts, but there is always one.
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                if (part == 0 || part * DEPTH < k) multiply_slab(part == 0);
                backlog.store_part(part);
            }
            // The next slab hides the two divisions that place this tile. Between tiles, the tensor
            // cores would wait for them.
            if (PARTS * DEPTH < k) multiply_slab(false);
            backlog.corner = corner_of(tile);
            backlog.corner.row += warp * WARP_ROWS;
#pragma unroll 1
            for (int column = (PARTS + 1) * DEPTH; column < k; column += DEPTH) multiply_slab(false);
            wait_for_products<0>();
            pin(sums);
            release(previous);
            backlog.take(sums);
        });
#pragma unroll
        for (int part = 0; part < PARTS; part++) backlog.store_part(part);
        backlog.output.finish();
    }

    // Dynamic shared memory holds padding up to ALIGNMENT, the slabs, the slots and the barriers.
    template <class Output>
    __device__ void run(const CUtensorMap& a, const CUtensorMap& w, const Output& output) const {
        extern __shared__ char memory[];
        unsigned start = __cvta_generic_to_shared(memory);
        unsigned slabs = (start + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        unsigned slots = slabs + STAGES * Ring::STAGE_BYTES;
        Ring ring = {slabs, slots + CONSUMER_WARPS * Output::WARP_BYTES};
        if (threadIdx.x == 0) {
            prefetch(a), prefetch(w);
            for (Ring each = ring; each.parity == 0; each.advance()) {
                each.full().init(1);
                each.empty().init(CLUSTER * CONSUMER_WARPS);
            }
        }
        publish_barriers();
        follow_previous_kernel();

        // The shuffle shows the compiler that a warp agrees, so that it uses uniform registers.
        int warp = __shfl_sync(0xffffffff, threadIdx.x / WARP, 0);
        // Every thread starts with 168 registers. The producer hands most of its own over.
        if (warp >= CONSUMER_WARPS) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
            if (threadIdx.x == CONSUMERS * WARPGROUP) {
                produce(ring, tensor(a, Matrix::a), tensor(w, Matrix::w));
            }
        } else {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
            consume(ring, warp, Backlog<TILE_N, Output>{output, slots + warp * Output::WARP_BYTES});
        }
    }
};

// The maps have the 128-byte swizzle, and tiles 64 wide. Those of `a` have TILE_M rows, those of `w`
// TILE_N / CLUSTER, and those of `c` WARP_ROWS. Any number of clusters may be launched, with a
// programmatic dependency or without.
template <int TILE_N, int STAGES, int CLUSTER, int BAND, Matrix EVICT_FIRST>
__global__ void __launch_bounds__(THREADS, 1)
    gemm_hopper(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap w,
                const __grid_constant__ CUtensorMap c, int m, int n, int k) {
    Gemm<TILE_N, STAGES, CLUSTER, BAND, EVICT_FIRST> gemm = {m, n, k};
    gemm.run(a, w, MappedOutput{gemm.tensor(c, Matrix::c)});
}

// The same, for an `n` that is no multiple of 8.
template <int TILE_N, int STAGES, int CLUSTER, int BAND, Matrix EVICT_FIRST>
__global__ void __launch_bounds__(THREADS, 1)
    gemm_hopper_unaligned(const __grid_constant__ CUtensorMap a,
                          const __grid_constant__ CUtensorMap w, bf16* c, int m, int n, int k) {
    Gemm<TILE_N, STAGES, CLUSTER, BAND, EVICT_FIRST>{m, n, k}.run(a, w, UnalignedOutput{{c, m, n}});
}
