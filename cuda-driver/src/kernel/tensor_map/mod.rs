//! Tensor maps, through which a kernel has the copy engine (TMA) move whole tiles.

mod layout;

use std::fmt;

use bytemuck::Pod;
use cuda_sys::driver::{CUdeviceptr, CUtensorMap, CUtensorMapInterleave};

use layout::PIECE;
pub use layout::TensorLayout;

use crate::base::{ElementType, Error, ErrorKind, Result, invalid};
use crate::memory::{Span, View, ViewMut};
use crate::ordering::Mode;
use crate::raw::{ComputeCapability, call};
use crate::runtime::{Access, Context};

/// A tensor in device memory, described for the copy engine of compute capability 9.0 and later.
///
/// In a signature it stands for a `const __grid_constant__ CUtensorMap` parameter. Making one costs
/// a driver call, so it borrows nothing and can be kept. Each launch joins it to its memory again
/// with [`reading`](Self::reading) or [`writing`](Self::writing), and then orders and retains the
/// buffer as it does for any argument.
///
/// NVIDIA's manual: [Tensor Map Object Management](https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__TENSOR__MEMORY.html).
///
/// ```no_run
/// # use cuda_driver::*;
/// # fn run(stream: &Stream, copy: &Kernel<(TensorMap, TensorMap)>, x: &Buffer<f32>, y: &mut Buffer<f32>) -> Result<()> {
/// let layout = TensorLayout::new(&[100, 64], &[8, 32]).swizzle(128);
/// let (from, to) = (TensorMap::new(x, &layout)?, TensorMap::new(&*y, &layout)?);
/// let config = LaunchConfig::new((2, 13), 32);
/// // SAFETY: the kernel expects such tiles, and stores only through its second map.
/// unsafe { stream.launch_unchecked(copy, config, (from.reading(x)?, to.writing(y)?)) }
/// # }
/// ```
#[doc(alias = "CUtensorMap", alias = "TMA")]
#[derive(Clone)]
pub struct TensorMap {
    encoded: Encoded,
    context: Context,
    address: CUdeviceptr,
    /// How many bytes from `address` a copy can touch.
    reach: usize,
}

/// What the kernel receives.
pub(super) type Encoded = [u64; 16];

/// A [`TensorMap`] with a borrow of its memory: the argument for a `TensorMap` parameter.
#[derive(Debug)]
#[must_use]
pub struct BoundMap<'a> {
    map: &'a TensorMap,
    access: Access<'a>,
}

impl TensorMap {
    /// Describes the tensor at the start of `view`, which is aligned to 16 bytes. The view must
    /// hold all of it, up to the next multiple of 16 bytes.
    ///
    /// To a reducing copy, `f16`, `bf16`, `f32`, `f64`, `i32` and `i64` are what they say. Any other
    /// element of 1, 2, 4 or 8 bytes is an unsigned integer.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    pub fn new<'a, T: Pod>(view: impl Into<View<'a, T>>, layout: &TensorLayout) -> Result<Self> {
        Self::encode(view.into().span, ElementType::of::<T>(), layout)
            .map_err(|error| error.during("cannot make a tensor map"))
    }

    /// The argument for a kernel that only loads through the map. `view` starts where the map's did.
    #[inline]
    pub fn reading<'a, T: Pod>(&'a self, view: impl Into<View<'a, T>>) -> Result<BoundMap<'a>> {
        self.bind(view.into().span, Mode::Read)
    }

    /// The argument for a kernel that may also store through the map.
    #[inline]
    pub fn writing<'a, T: Pod>(&'a self, view: impl Into<ViewMut<'a, T>>) -> Result<BoundMap<'a>> {
        self.bind(view.into().span, Mode::Write)
    }

    /// The driver's encoding, for a map inside a struct or in device memory. Declare the tensor's
    /// buffer with [`Reaching`](crate::Reaching) then.
    pub fn as_raw(&self) -> CUtensorMap {
        CUtensorMap { opaque: self.encoded }
    }

    fn encode(span: Span<'_>, element: ElementType, layout: &TensorLayout) -> Result<Self> {
        let (context, Span { address, bytes, .. }) = (&span.resource.context, span);
        let checked = layout.check(element)?;
        if checked.reach > bytes as u128 {
            let reach = checked.reach;
            return Err(invalid!("the tensor reaches {reach} bytes, and the view has {bytes}"));
        }
        if !address.is_multiple_of(PIECE as CUdeviceptr) {
            return Err(invalid!(
                "the view starts at {address:#x}, which is not aligned to {PIECE}"
            ));
        }
        let capability = context.device().compute_capability();
        if capability < ComputeCapability::new(9, 0) {
            let message =
                format!("it needs compute capability 9.0, and the device has {capability}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut raw = CUtensorMap::default();
        // SAFETY: the output is valid and aligned, and the arrays cover the rank.
        context.with_current(|| unsafe {
            call!(
                context.primary(),
                cuTensorMapEncodeTiled(
                    &mut raw,
                    checked.data_type,
                    checked.rank,
                    address as *mut _,
                    checked.sizes.as_ptr(),
                    checked.strides[1..].as_ptr(),
                    checked.tile.as_ptr(),
                    checked.steps.as_ptr(),
                    CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                    checked.swizzle,
                    checked.promotion,
                    checked.fill
                )
            )
        })??;
        let (mut encoded, reach) = (raw.opaque, checked.reach as usize);
        avoid_blackwell_fault(&mut encoded, capability, reach);
        Ok(Self { encoded, context: context.clone(), address, reach })
    }

    #[inline]
    fn bind<'a>(&'a self, span: Span<'a>, mode: Mode) -> Result<BoundMap<'a>> {
        self.context.refuse_other(&span.resource.context)?;
        if span.address != self.address || span.bytes < self.reach {
            return Err(self.misfit(span));
        }
        Ok(BoundMap { map: self, access: span.access(mode) })
    }

    #[cold]
    fn misfit(&self, Span { address, bytes, .. }: Span<'_>) -> Error {
        invalid!(
            "the tensor map describes {} bytes at {:#x}, and the view has {bytes} at {address:#x}. \
             Pass the view that the map was made from, or make a map for this one.",
            self.reach,
            self.address
        )
    }
}

/// Drivers up to at least 595.71.05 set bit 85 for some tensors under 128 KiB, which makes Blackwell
/// reach outside them and fault. That driver's release notes say to clear it.
fn avoid_blackwell_fault(encoded: &mut Encoded, capability: ComputeCapability, reach: usize) {
    let blackwell = ComputeCapability::new(10, 0)..ComputeCapability::new(13, 0);
    if blackwell.contains(&capability) && reach < 128 << 10 {
        encoded[1] &= !(1 << 21);
    }
}

impl BoundMap<'_> {
    #[inline]
    pub(crate) fn encoded(&self) -> Encoded {
        self.map.encoded
    }

    #[inline]
    pub(crate) fn declared(&self) -> Access<'_> {
        self.access.duplicate()
    }
}

impl fmt::Debug for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorMap")
            .field("address", &format_args!("{:#x}", self.address))
            .field("bytes", &self.reach)
            .finish_non_exhaustive()
    }
}

#[test]
fn only_a_small_tensor_on_blackwell_loses_bit_85() {
    for (major, reach, is_cleared) in
        [(9, 16, false), (10, 16, true), (12, 131_056, true), (12, 131_072, false), (13, 16, false)]
    {
        let (mut encoded, mut expected) = ([u64::MAX; 16], [u64::MAX; 16]);
        expected[85 / 64] ^= u64::from(is_cleared) << (85 % 64);
        avoid_blackwell_fault(&mut encoded, ComputeCapability::new(major, 0), reach);
        assert_eq!(encoded, expected, "{major}, {reach}");
    }
}
