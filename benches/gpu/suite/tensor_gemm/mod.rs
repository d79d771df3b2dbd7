//! The tensor-core GEMMs of `benches/kernels`, behind a safe function that picks their launch.
//!
//! `examples/tensor_cores.rs` includes this module, so of the benchmarks it uses only `kernel_files`.

pub(crate) mod design;

use std::collections::HashMap;

use cuda_safe::driver::{TensorLayout, TensorMap};
use cuda_safe::half::bf16;
use cuda_safe::prelude::*;

use super::kernel_files;
pub(crate) use design::Design;
use design::{Ampere, Hopper};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The columns of a slab, and the bytes that they take.
const DEPTH: usize = 64;
const ROW_BYTES: usize = DEPTH * size_of::<bf16>();
/// A row must hold a multiple of this many elements, for the next to start on 16 bytes.
const ROW_MULTIPLE: usize = 8;
/// Keeps the kernels' rows, columns and counts of tiles within an `int`.
const MAX_SIZE: usize = 1 << 22;

const HOPPER_TILE_M: usize = 128;
const HOPPER_THREADS: usize = 384;
const HOPPER_WARP_ROWS: usize = 16;

type Gemm<Input, Output> = Kernel<(Input, Input, Output, i32, i32, i32)>;

/// A kernel, with the maps that it takes.
enum Entry {
    Ampere(Gemm<In<bf16>, InOut<bf16>>),
    Hopper(Gemm<TensorMap, TensorMap>, Box<[Maps; 3]>),
    HopperUnaligned(Gemm<TensorMap, InOut<bf16>>, Box<[Maps; 2]>),
}

/// `c = a * w^T` for row-major matrices of one shape: `a` is `m` x `k`, and `w` is `n` x `k`.
pub(crate) struct TensorGemm {
    sizes: [usize; 3],
    entry: Entry,
    config: LaunchConfig,
}

pub(crate) fn check_sizes(sizes @ [m, n, k]: [usize; 3]) -> Result {
    if !sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)) || !k.is_multiple_of(ROW_MULTIPLE) {
        let rule = format!("sizes from 1 to {MAX_SIZE}, and a k that {ROW_MULTIPLE} divides");
        return Err(format!("the kernel needs {rule}, not {m}x{n}x{k}").into());
    }
    Ok(())
}

impl TensorGemm {
    /// The Hopper kernel runs up to `blocks` blocks, by default all that the device holds at once.
    pub(crate) fn new(
        context: &Context,
        design: Design,
        sizes @ [m, n, k]: [usize; 3],
        blocks: Option<usize>,
    ) -> Result<Self> {
        check_sizes(sizes)?;
        if let Some(reason) = design.why_not_on(context)? {
            return Err(format!("{design} {reason}").into());
        }
        let (program, name) = design.program(n)?;
        let shaped = |blocks: usize, threads: usize| {
            LaunchConfig::new(blocks, threads).shared_memory(design.shared_memory())
        };
        let (entry, config) = match design {
            Design::Ampere(Ampere { tile_m, tile_n, .. }) => {
                let kernel: Kernel<_> = program.kernel(context, &name)?;
                kernel.set_shared_memory_carveout(Some(100))?;
                let (tiles, warps) =
                    (m.div_ceil(tile_m) * n.div_ceil(tile_n), tile_m / 64 * tile_n / 64);
                (Entry::Ampere(kernel), shaped(tiles, 32 * warps))
            }
            Design::Hopper(hopper @ Hopper { tile_n, cluster, .. }) => {
                let of_clusters = |count: usize| {
                    let config = shaped(count * cluster, HOPPER_THREADS).cluster(cluster);
                    config.programmatic_dependency(hopper.programmatic_dependency)
                };
                let maps = |shape, tile_rows| Maps::new(shape, tile_rows, hopper.l2_promotion);
                let (a, w) = (maps([m, k], HOPPER_TILE_M), maps([n, k], tile_n / cluster));
                // A cluster that had to wait for room would do its whole share after the others.
                let (resident, entry) = if n.is_multiple_of(ROW_MULTIPLE) {
                    let kernel: Kernel<_> = program.kernel(context, &name)?;
                    let maps = [a, w, maps([m, n], HOPPER_WARP_ROWS)].into();
                    (kernel.resident_clusters(of_clusters(1))?, Entry::Hopper(kernel, maps))
                } else {
                    let kernel: Kernel<_> = program.kernel(context, &name)?;
                    let maps = [a, w].into();
                    (
                        kernel.resident_clusters(of_clusters(1))?,
                        Entry::HopperUnaligned(kernel, maps),
                    )
                };
                let most = blocks.map_or(resident as usize, |blocks| blocks / cluster).max(1);
                let tiles = m.div_ceil(cluster * HOPPER_TILE_M) * n.div_ceil(tile_n);
                (entry, of_clusters(hopper.clusters(tiles, most)))
            }
        };
        Ok(Self { sizes, entry, config })
    }

    pub(crate) fn run(
        &mut self,
        stream: &Stream,
        [a, w]: [View<'_, bf16>; 2],
        c: &mut Buffer<bf16>,
    ) -> Result {
        let [m, n, k] = self.sizes;
        assert_eq!([a.len(), w.len(), c.len()], [m * k, n * k, m * n]);
        assert!([a, w, c.view()].iter().all(|matrix| matrix.as_raw().is_multiple_of(16)));
        let (config, [m, n, k]) = (self.config, self.sizes.map(|size| size as i32));
        // SAFETY: the matrices have these shapes and aligned rows. The launch and the maps are
        // those that the kernel's source asks for, and it writes only `c`. The Hopper kernel
        // waits for the previous one before it touches any of them.
        unsafe {
            match &mut self.entry {
                Entry::Ampere(kernel) => {
                    stream.launch_unchecked(kernel, config, (a, w, c, m, n, k))
                }
                Entry::Hopper(kernel, maps) => {
                    let [of_a, of_w, of_c] = &mut **maps;
                    let (a, w) = (of_a.get(a)?.reading(a)?, of_w.get(w)?.reading(w)?);
                    stream.launch_unchecked(
                        kernel,
                        config,
                        (a, w, of_c.get(c.view())?.writing(c)?, m, n, k),
                    )
                }
                Entry::HopperUnaligned(kernel, maps) => {
                    let [of_a, of_w] = &mut **maps;
                    let (a, w) = (of_a.get(a)?.reading(a)?, of_w.get(w)?.reading(w)?);
                    stream.launch_unchecked(kernel, config, (a, w, c, m, n, k))
                }
            }
        }?;
        Ok(())
    }
}

/// The maps of one operand, each made when its address is first seen.
struct Maps {
    layout: TensorLayout,
    made: HashMap<u64, TensorMap>,
}

impl Maps {
    fn new(shape: [usize; 2], tile_rows: usize, l2_promotion: usize) -> Self {
        let layout = TensorLayout::new(&shape, &[tile_rows, DEPTH]);
        Self { layout: layout.swizzle(ROW_BYTES).l2_promotion(l2_promotion), made: HashMap::new() }
    }

    fn get(&mut self, matrix: View<'_, bf16>) -> Result<&TensorMap> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};

        Ok(match self.made.entry(matrix.as_raw()) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => place.insert(TensorMap::new(matrix, &self.layout)?),
        })
    }
}
