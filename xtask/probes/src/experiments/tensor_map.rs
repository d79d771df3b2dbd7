//! `cuTensorMapEncodeTiled` on both sides of each rule in `cuda.h`. No map is ever used.

use cuda_sys::driver::{
    CUtensorMap, CUtensorMapDataType as Type, CUtensorMapFloatOOBfill as Fill,
    CUtensorMapInterleave as Interleave, CUtensorMapL2promotion as Promotion,
    CUtensorMapSwizzle as Swizzle,
};

use crate::lab::*;

/// The arrays have room for one dimension more than is allowed.
#[derive(Clone, Copy)]
struct Map {
    element: Type,
    rank: u32,
    offset: u64,
    sizes: [u64; 6],
    strides: [u64; 5],
    tile: [u32; 6],
    steps: [u32; 6],
    interleave: Interleave,
    swizzle: Swizzle,
    fill: Fill,
}

/// A matrix of 64 by 64 f16s, in tiles of 8 by 8.
const PLAIN: Map = Map {
    element: Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
    rank: 2,
    offset: 0,
    sizes: [64, 64, 1, 1, 1, 1],
    strides: [128, 8192, 8192, 8192, 8192],
    tile: [8, 8, 1, 1, 1, 1],
    steps: [1; 6],
    interleave: Interleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
    swizzle: Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
    fill: Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
};

fn encode(lab: &Lab<'_>, map: Map) -> Result {
    // SAFETY: the output is valid and aligned, the arrays cover the rank, and no data is read.
    unsafe {
        cu!(cuTensorMapEncodeTiled(
            &mut CUtensorMap::default(),
            map.element,
            map.rank,
            pointer(lab.memory + map.offset),
            map.sizes.as_ptr(),
            map.strides.as_ptr(),
            map.tile.as_ptr(),
            map.steps.as_ptr(),
            map.interleave,
            map.swizzle,
            Promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            map.fill
        ))
    }
}

pub(super) fn edges(lab: &Lab<'_>) -> Result {
    // Tries `$base` with each of the values in one of its fields.
    macro_rules! vary {
        ($base:expr, $name:expr, $field:ident $([$index:literal])?, $values:expr) => {
            for value in $values {
                let mut map = $base;
                map.$field$([$index])? = value;
                lab.note(format!("{} {value}", $name), outcome(encode(lab, map)));
            }
        };
    }
    vary!(PLAIN, "rank", rank, [0, 1, 2, 5, 6]);
    vary!(PLAIN, "address offset", offset, [8, 16]);
    vary!(PLAIN, "columns", sizes[0], [0, 1, 4, 65]);
    vary!(PLAIN, "rows", sizes[1], [0, 1, 1 << 32, (1 << 32) + 1]);
    vary!(PLAIN, "row stride", strides[0], [0, 112, 136, 144, (1 << 40) - 16, 1 << 40]);
    // The same matrix as four slabs of 16 columns. At 32, the strides do not ascend.
    let slabs = Map { rank: 3, sizes: [16, 64, 4, 1, 1, 1], ..PLAIN };
    vary!(slabs, "slabs of columns, slab stride", strides[1], [0, 32, 40, 8192]);
    vary!(PLAIN, "tile columns", tile[0], [0, 4, 12, 128, 256, 264]);
    vary!(PLAIN, "tile rows", tile[1], [0, 1, 256, 257]);
    let wide = Map { tile: [256, 256, 1, 1, 1, 1], rank: 3, ..PLAIN };
    vary!(wide, "tiles of 128 KiB, layers", tile[2], [1, 2]);
    vary!(PLAIN, "column step", steps[0], [0, 2, 9]);
    vary!(PLAIN, "row step", steps[1], [0, 8, 9]);

    for (bytes, swizzle) in [
        (32, Swizzle::CU_TENSOR_MAP_SWIZZLE_32B),
        (64, Swizzle::CU_TENSOR_MAP_SWIZZLE_64B),
        (128, Swizzle::CU_TENSOR_MAP_SWIZZLE_128B),
    ] {
        let (base, name) = (Map { swizzle, ..PLAIN }, format!("swizzle of {bytes} bytes"));
        vary!(base, format!("{name}, tile columns"), tile[0], [8, bytes / 2, bytes / 2 + 8]);
        vary!(base, format!("{name}, address offset"), offset, [16]);
    }
    for (bytes, interleave, swizzle) in [
        (16, Interleave::CU_TENSOR_MAP_INTERLEAVE_16B, PLAIN.swizzle),
        (32, Interleave::CU_TENSOR_MAP_INTERLEAVE_32B, Swizzle::CU_TENSOR_MAP_SWIZZLE_32B),
    ] {
        let base = Map { interleave, swizzle, rank: 3, ..PLAIN };
        let name = format!("interleave of {bytes} bytes");
        vary!(base, format!("{name}, rank"), rank, [2, 3]);
        vary!(base, format!("{name}, address offset"), offset, [16, 32]);
        vary!(base, format!("{name}, layer stride"), strides[1], [8208, 8224]);
        let other = Map { swizzle: Swizzle::CU_TENSOR_MAP_SWIZZLE_64B, ..base };
        lab.note(format!("{name}, swizzle of 64 bytes"), outcome(encode(lab, other)));
    }
    let fill = Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA;
    for (name, element) in [("f16", PLAIN.element), ("u16", Type::CU_TENSOR_MAP_DATA_TYPE_UINT16)] {
        let map = Map { element, fill, ..PLAIN };
        lab.note(format!("NaN as the fill of {name}"), outcome(encode(lab, map)));
    }
    Ok(())
}
