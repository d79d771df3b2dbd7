//! `cuTensorMapEncodeTiled`, with the rules that `cuda.h` gives for it.

#![allow(clippy::too_many_arguments, reason = "the C signature")]

use cuda_sys::driver::{
    CUtensorMap, CUtensorMapDataType as Type, CUtensorMapFloatOOBfill as Fill,
    CUtensorMapInterleave as Interleave, CUtensorMapL2promotion as Promotion,
    CUtensorMapSwizzle as Swizzle,
};

use super::State;
use crate::ffi::argument::{Out, Pointer, array};
use crate::ffi::outcome::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::ptx::{MAX_RANK, TensorMap};

/// The size of each `CUtensorMapDataType`, less the packed ones.
const ELEMENT_BYTES: [u8; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];

pub(super) unsafe fn encode_tiled(
    state: &mut State,
    out: Out<CUtensorMap>,
    element: Type,
    rank: u32,
    address: Pointer,
    sizes: *const u64,
    strides: *const u64,
    tile: *const u32,
    steps: *const u32,
    interleave: Interleave,
    swizzle: Swizzle,
    promotion: Promotion,
    fill: Fill,
) -> Outcome {
    state.current()?;
    require(state.config.has_clusters(), NOT_SUPPORTED)?;
    require(out.is_aligned_to(64), INVALID_VALUE)?;
    require(element.0 <= Type::CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B.0, INVALID_VALUE)?;
    require(swizzle.0 <= Swizzle::CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B.0, INVALID_VALUE)?;
    require(interleave.0 <= Interleave::CU_TENSOR_MAP_INTERLEAVE_32B.0, INVALID_VALUE)?;
    require(promotion.0 <= Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B.0, INVALID_VALUE)?;
    require(fill.0 <= Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA.0, INVALID_VALUE)?;
    let Some(&element_bytes) = ELEMENT_BYTES.get(element.0 as usize) else {
        return Err(state.unimplemented("tensor maps of packed 4-bit and 6-bit values"));
    };
    if swizzle.0 > Swizzle::CU_TENSOR_MAP_SWIZZLE_128B.0 {
        return Err(state.unimplemented("swizzles of 32-byte and 64-byte atoms"));
    }
    let mut map = TensorMap {
        address: address.address(),
        element: element.0 as u8,
        element_bytes,
        rank: rank as u8,
        swizzle: 16 << swizzle.0,
        interleaved: interleave != Interleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
        fills_with_nan: fill != Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        sizes: [1; MAX_RANK],
        strides: [element_bytes.into(); MAX_RANK],
        tile: [1; MAX_RANK],
        steps: [1; MAX_RANK],
    };
    let is_float = element.0 >= Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16.0;
    require(is_float || !map.fills_with_nan, INVALID_VALUE)?;
    let (rank, least_rank) = (rank as usize, if map.interleaved { 3 } else { 1 });
    require((least_rank..=MAX_RANK).contains(&rank), INVALID_VALUE)?;

    let is_wide = interleave == Interleave::CU_TENSOR_MAP_INTERLEAVE_32B;
    let alignment = if is_wide { 32 } else { 16 };
    require(!is_wide || swizzle == Swizzle::CU_TENSOR_MAP_SWIZZLE_32B, INVALID_VALUE)?;
    require(map.address.is_multiple_of(alignment), INVALID_VALUE)?;

    // SAFETY: the caller gives an entry for each dimension, and no stride for the first.
    let (sizes, strides, tile, steps) = unsafe {
        (array(sizes, rank)?, array(strides, rank - 1)?, array(tile, rank)?, array(steps, rank)?)
    };
    for axis in 0..rank {
        require((1..=1 << 32).contains(&sizes[axis]), INVALID_VALUE)?;
        require((1..=256).contains(&tile[axis]) && (1..=8).contains(&steps[axis]), INVALID_VALUE)?;
        map.sizes[axis] = sizes[axis];
        map.tile[axis] = tile[axis] as u16;
        map.steps[axis] = if axis > 0 || map.interleaved { steps[axis] as u8 } else { 1 };
    }
    // The header's pseudocode has the strides ascend, but published kernels run with any order.
    for (inner, &stride) in strides.iter().enumerate() {
        require(stride.is_multiple_of(alignment) && stride < 1 << 40, INVALID_VALUE)?;
        map.strides[inner + 1] = stride;
    }
    if !map.interleaved {
        let row = tile[0] * u32::from(element_bytes);
        let fits = swizzle == Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE || row <= map.swizzle.into();
        require(row.is_multiple_of(16) && fits, INVALID_VALUE)?;
    }
    out.set(CUtensorMap { opaque: map.encode() })
}
