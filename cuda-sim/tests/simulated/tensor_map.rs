//! `cuTensorMapEncodeTiled` on both sides of each of its rules.

use crate::raw::*;

/// The enumerations are given by their numbers, so that one can be out of range.
#[derive(Clone, Copy, Debug)]
struct Map {
    element: u32,
    rank: u32,
    offset: u64,
    sizes: [u64; 6],
    strides: [u64; 5],
    tile: [u32; 6],
    steps: [u32; 6],
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
}

/// 64 by 64 f16s, in tiles of 8 by 8.
const PLAIN: Map = Map {
    element: 6,
    rank: 2,
    offset: 0,
    sizes: [64, 64, 1, 1, 1, 1],
    strides: [128, 8192, 8192, 8192, 8192],
    tile: [8, 8, 1, 1, 1, 1],
    steps: [1; 6],
    interleave: 0,
    swizzle: 0,
    promotion: 0,
    fill: 0,
};

fn encode(out: *mut CUtensorMap, base: u64, map: Map) -> CUresult {
    cu!(cuTensorMapEncodeTiled(
        out,
        CUtensorMapDataType_enum(map.element),
        map.rank,
        std::ptr::without_provenance_mut((base + map.offset) as usize),
        map.sizes.as_ptr(),
        map.strides.as_ptr(),
        map.tile.as_ptr(),
        map.steps.as_ptr(),
        CUtensorMapInterleave_enum(map.interleave),
        CUtensorMapSwizzle_enum(map.swizzle),
        CUtensorMapL2promotion_enum(map.promotion),
        CUtensorMapFloatOOBfill_enum(map.fill)
    ))
}

#[test]
fn each_rule_of_a_tensor_map_is_checked() {
    simulate(|_| {
        let base = allocate(8192);
        macro_rules! edge {
            ($map:expr, $field:ident $([$index:literal])?: $good:expr, $bad:expr) => {
                for (value, code) in
                    [($good, CUresult::CUDA_SUCCESS), ($bad, CUresult::CUDA_ERROR_INVALID_VALUE)]
                {
                    let mut map = $map;
                    map.$field$([$index])? = value;
                    assert_eq!(encode(&mut CUtensorMap::default(), base, map), code, "{map:?}");
                }
            };
        }
        edge!(PLAIN, element: 9, 16);
        edge!(PLAIN, promotion: 3, 4);
        edge!(PLAIN, rank: 1, 0);
        edge!(PLAIN, rank: 5, 6);
        edge!(PLAIN, offset: 16, 8);
        edge!(PLAIN, sizes[1]: 1, 0);
        edge!(PLAIN, sizes[1]: 1 << 32, (1 << 32) + 1);
        edge!(PLAIN, strides[0]: 144, 136);
        edge!(PLAIN, strides[0]: 0, 8);
        edge!(Map { rank: 3, ..PLAIN }, strides[1]: 16, 24);
        edge!(PLAIN, strides[0]: (1 << 40) - 16, 1 << 40);
        edge!(PLAIN, tile[0]: 16, 12);
        edge!(PLAIN, tile[1]: 1, 0);
        edge!(PLAIN, tile[1]: 256, 257);
        edge!(PLAIN, steps[1]: 1, 0);
        edge!(PLAIN, steps[1]: 8, 9);
        edge!(Map { fill: 1, ..PLAIN }, element: 6, 1);
        for swizzle in 1..=3 {
            edge!(Map { swizzle, ..PLAIN }, tile[0]: 8 << swizzle, (8 << swizzle) + 8);
        }
        let wide = Map { interleave: 2, swizzle: 1, rank: 3, ..PLAIN };
        edge!(wide, rank: 3, 2);
        edge!(wide, offset: 32, 16);
        edge!(wide, strides[1]: 8224, 8208);
        edge!(wide, swizzle: 1, 2);

        let mut room = [CUtensorMap::default(); 2];
        let [aligned, misaligned] = [64, 32].map(|at| room.as_mut_ptr().wrapping_byte_add(at));
        assert_eq!(encode(aligned, base, PLAIN), CUresult::CUDA_SUCCESS);
        assert_eq!(encode(misaligned, base, PLAIN), CUresult::CUDA_ERROR_INVALID_VALUE);
    });
}
