//! The choices that can be tuned in each GEMM, and what a device needs to run them.

use std::fmt;

use cuda_safe::driver::ComputeCapability;
use cuda_safe::prelude::*;
use cuda_safe::sys::{Nvrtc, Version};

use super::{HOPPER_TILE_M, ROW_BYTES, ROW_MULTIPLE, Result, kernel_files};

/// A kernel with its settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Design {
    Ampere(Ampere),
    Hopper(Hopper),
}

/// The template parameters of `gemm_ampere.cu`, which explains them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ampere {
    pub(crate) tile_m: usize,
    pub(crate) tile_n: usize,
    pub(crate) stages: usize,
    pub(crate) band: usize,
}

impl Ampere {
    /// Its 96 KiB of shared memory fit every device since Ampere, and twice on an H100.
    pub(crate) const DEFAULT: Self = Self { tile_m: 128, tile_n: 128, stages: 3, band: 16 };
}

/// The template parameters of `gemm_hopper.cu`, which explains them, and then its launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hopper {
    pub(crate) tile_n: usize,
    pub(crate) stages: usize,
    pub(crate) cluster: usize,
    pub(crate) band: usize,
    /// An enumerator of the source's `Matrix`.
    pub(crate) evict_first: &'static str,
    /// Of the tensor maps, in bytes.
    pub(crate) l2_promotion: usize,
    pub(crate) programmatic_dependency: bool,
    /// Launches every cluster that fits the device, even if fewer would take no more rounds.
    pub(crate) full_grid: bool,
}

impl Hopper {
    pub(crate) const DEFAULT: Self = Self {
        tile_n: 256,
        stages: 4,
        cluster: 2,
        band: 8,
        evict_first: "none",
        l2_promotion: 256,
        programmatic_dependency: true,
        full_grid: false,
    };

    /// How many clusters to launch for so many tiles, of the `resident` ones that can run at once.
    pub(crate) fn clusters(self, tiles: usize, resident: usize) -> usize {
        // At 4096, four rounds need 64 of an H100's 66 clusters, whose tiles then form whole squares.
        let rounds = tiles.div_ceil(resident);
        if self.full_grid { resident.min(tiles) } else { tiles.div_ceil(rounds) }
    }
}

impl Design {
    pub(crate) const AMPERE: Self = Self::Ampere(Ampere::DEFAULT);
    pub(crate) const HOPPER: Self = Self::Hopper(Hopper::DEFAULT);

    pub(crate) fn why_not_on(self, context: &Context) -> Result<Option<String>> {
        use cuda_safe::sys::driver::CUdevice_attribute as Attribute;

        let (device, hopper) = (context.device(), matches!(self, Self::Hopper(_)));
        let room =
            device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let cuda = context.driver_version().min(Nvrtc::get()?.version());
        Ok(if hopper && device.compute_capability() != ComputeCapability::new(9, 0) {
            Some("needs compute capability 9.0 exactly".into())
        } else if hopper && cuda < Version::new(12, 0) {
            Some("needs the driver and NVRTC of CUDA 12".into())
        } else if device.compute_capability() < ComputeCapability::new(8, 0) {
            Some("needs compute capability 8.0".into())
        } else if self.shared_memory() > usize::try_from(room)? {
            Some(format!("needs {} bytes of shared memory", self.shared_memory()))
        } else {
            None
        })
    }

    /// The program, and the name of its kernel for an output of `n` columns.
    pub(crate) fn program(self, n: usize) -> Result<(Program, String)> {
        let is_aligned = n.is_multiple_of(ROW_MULTIPLE);
        let (program, name) = match self {
            Self::Ampere(Ampere { tile_m, tile_n, stages, band }) => (
                kernel_files::program("gemm_ampere.cu")?,
                format!("gemm_ampere<{tile_m}, {tile_n}, {stages}, {band}, {is_aligned}>"),
            ),
            Self::Hopper(Hopper { tile_n, stages, cluster, band, evict_first, .. }) => {
                let kernel = if is_aligned { "gemm_hopper" } else { "gemm_hopper_unaligned" };
                (
                    kernel_files::program("gemm_hopper.cu")?.architecture("sm_90a"),
                    format!(
                        "{kernel}<{tile_n}, {stages}, {cluster}, {band}, Matrix::{evict_first}>"
                    ),
                )
            }
        };
        Ok((program.instantiate(&name), name))
    }

    pub(super) fn shared_memory(self) -> usize {
        match self {
            Self::Ampere(Ampere { tile_m, tile_n, stages, .. }) => {
                stages * (tile_m + tile_n) * ROW_BYTES
            }
            Self::Hopper(Hopper { tile_n, stages, .. }) => {
                let (padding, barriers) = (8 * ROW_BYTES, 2 * stages * size_of::<u64>());
                let (ring, slots) = (stages * (HOPPER_TILE_M + tile_n), 2 * HOPPER_TILE_M);
                padding + (ring + slots) * ROW_BYTES + barriers
            }
        }
    }
}

/// Gives the sizes, and any other setting that is not the default.
impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ampere(Ampere { tile_m, tile_n, stages, band }) => {
                write!(f, "ampere-{tile_m}x{tile_n}-stages{stages}-band{band}")
            }
            Self::Hopper(it @ Hopper { tile_n, stages, cluster, band, .. }) => {
                write!(
                    f,
                    "hopper-{HOPPER_TILE_M}x{tile_n}-stages{stages}-cluster{cluster}-band{band}"
                )?;
                let others = |it: Hopper| {
                    [
                        format!("evict_{}", it.evict_first),
                        format!("promotion{}", it.l2_promotion),
                        if it.programmatic_dependency { "pdl" } else { "no_pdl" }.into(),
                        if it.full_grid { "full_grid" } else { "trimmed_grid" }.into(),
                    ]
                };
                let defaults = others(Hopper::DEFAULT);
                let mut changed = others(it).into_iter().filter(|word| !defaults.contains(word));
                changed.try_for_each(|word| write!(f, "-{word}"))
            }
        }
    }
}
