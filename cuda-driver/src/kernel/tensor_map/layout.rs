//! The shape of a tensor map, and the rules of `cuTensorMapEncodeTiled`.

use cuda_sys::driver::{
    CUtensorMapDataType as DataType, CUtensorMapFloatOOBfill as Fill,
    CUtensorMapL2promotion as Promotion, CUtensorMapSwizzle as Swizzle,
};

use crate::base::{Class, ElementType, Result, invalid};

const MAX_RANK: usize = 5;
/// CUDA 12's header allows 2^32, and later ones this.
const MAX_SIZE: usize = 1 << 31;
const STRIDE_LIMIT: u128 = 1 << 40;
const MAX_TILE: usize = 256;
const MAX_STEP: usize = 8;
/// The copy engine moves pieces of this many bytes.
pub(super) const PIECE: usize = 16;

/// How a [`TensorMap`](crate::TensorMap) sees memory: a tensor, and the tile that one copy moves.
///
/// Lists count elements, with the outermost dimension first, as in `[rows, columns]`. A kernel
/// gives its coordinates the other way round. [`TensorMap::new`](crate::TensorMap::new) checks it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct TensorLayout {
    shape: Vec<usize>,
    tile: Vec<usize>,
    strides: Option<Vec<usize>>,
    steps: Option<Vec<usize>>,
    swizzle: usize,
    l2_promotion: usize,
    nan_fill: bool,
}

/// The driver's arguments, with the innermost dimension first.
pub(super) struct Checked {
    pub(super) data_type: DataType,
    pub(super) rank: u32,
    pub(super) sizes: [u64; MAX_RANK],
    /// In bytes. The driver takes all but the first.
    pub(super) strides: [u64; MAX_RANK],
    pub(super) tile: [u32; MAX_RANK],
    pub(super) steps: [u32; MAX_RANK],
    pub(super) swizzle: Swizzle,
    pub(super) promotion: Promotion,
    pub(super) fill: Fill,
    /// How many bytes from its start a copy can touch.
    pub(super) reach: u128,
}

impl TensorLayout {
    /// A dense, row-major tensor of 1 to 5 dimensions. A tile has 1 to 256 elements along each, and
    /// its rows take a multiple of 16 bytes.
    #[doc(alias = "globalDim", alias = "boxDim")]
    pub fn new(shape: &[usize], tile: &[usize]) -> Self {
        let (shape, tile) = (shape.to_vec(), tile.to_vec());
        Self {
            shape,
            tile,
            strides: None,
            steps: None,
            swizzle: 0,
            l2_promotion: 0,
            nan_fill: false,
        }
    }

    /// The distance between neighbours along each dimension. The last is 1. Each other takes a
    /// multiple of 16 bytes. They may be in any order, and may make elements overlap.
    #[doc(alias = "globalStrides")]
    pub fn strides(self, strides: &[usize]) -> Self {
        Self { strides: Some(strides.to_vec()), ..self }
    }

    /// Copies only every so many elements of a tile, from 1 to 8 for each dimension. The last is 1.
    #[doc(alias = "elementStrides")]
    pub fn steps(self, steps: &[usize]) -> Self {
        Self { steps: Some(steps.to_vec()), ..self }
    }

    /// Permutes the 16-byte pieces of a tile in shared memory, within spans of 32, 64 or 128 bytes,
    /// to spread a column over the banks. A tile's row must fit in a span. The default, 0, is none.
    pub fn swizzle(self, bytes: usize) -> Self {
        Self { swizzle: bytes, ..self }
    }

    /// Fills the L2 cache 64, 128 or 256 bytes at a time. The default, 0, fetches no more than asked.
    pub fn l2_promotion(self, bytes: usize) -> Self {
        Self { l2_promotion: bytes, ..self }
    }

    /// Reads what lies outside a floating-point tensor as NaN. By default it reads as zero.
    #[doc(alias = "oobFill")]
    pub fn nan_fill(self, enabled: bool) -> Self {
        Self { nan_fill: enabled, ..self }
    }

    pub(super) fn check(&self, element: ElementType) -> Result<Checked> {
        let rank = self.rank()?;
        let mut checked = Checked {
            data_type: data_type(element)?,
            rank: rank as u32,
            sizes: [1; MAX_RANK],
            strides: [0; MAX_RANK],
            tile: [1; MAX_RANK],
            steps: [1; MAX_RANK],
            swizzle: self.checked_swizzle(element)?,
            promotion: self.checked_promotion()?,
            fill: self.checked_fill(element)?,
            reach: 0,
        };
        // The stride that this dimension has in a dense tensor.
        let mut dense = element.size as u128;
        for (at, dimension) in (0..rank).rev().enumerate() {
            let within = |what: &str, value: usize, most: usize| match value {
                1.. if value <= most => Ok(value as u32),
                _ => {
                    Err(invalid!("dimension {dimension} has a {what} of {value}, not 1 to {most}"))
                }
            };
            let size = within("size", self.shape[dimension], MAX_SIZE)?;
            let step = self.steps.as_ref().map_or(1, |steps| steps[dimension]);
            checked.sizes[at] = size.into();
            checked.tile[at] = within("tile", self.tile[dimension], MAX_TILE)?;
            checked.steps[at] = within("step", step, MAX_STEP)?;

            let given =
                self.strides.as_ref().map(|all| all[dimension] as u128 * element.size as u128);
            let stride = given.unwrap_or(dense);
            if at > 0 {
                check_stride(dimension, stride)?;
                // No stride is negative, so in any order the last element is the furthest.
                checked.reach += u128::from(size - 1) * stride;
            } else if stride == dense && step == 1 {
                // The manual does not promise that a copy stops within a row's last piece.
                checked.reach = (u128::from(size) * stride).next_multiple_of(PIECE as u128);
            } else {
                return Err(invalid!(
                    "the last dimension must have a stride and a step of 1. Put the contiguous \
                     dimension last."
                ));
            }
            checked.strides[at] = stride as u64;
            dense = u128::from(size) * stride;
        }
        Ok(checked)
    }

    fn rank(&self) -> Result<usize> {
        let rank = self.shape.len();
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(invalid!("the shape has {rank} dimensions, not 1 to {MAX_RANK}"));
        }
        for (name, list) in [
            ("tile", Some(&self.tile)),
            ("strides", self.strides.as_ref()),
            ("steps", self.steps.as_ref()),
        ] {
            if let Some(list) = list.filter(|list| list.len() != rank) {
                return Err(invalid!(
                    "the shape has {rank} dimensions, and the {name} {}",
                    list.len()
                ));
            }
        }
        Ok(rank)
    }

    /// The tile has a dimension.
    fn checked_swizzle(&self, element: ElementType) -> Result<Swizzle> {
        let (span, row) =
            (self.swizzle, self.tile[self.tile.len() - 1] as u128 * element.size as u128);
        let swizzle = match span {
            0 => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            _ => return Err(invalid!("a swizzle spans 0, 32, 64 or 128 bytes, not {span}")),
        };
        if !row.is_multiple_of(PIECE as u128) {
            return Err(invalid!(
                "a tile's row takes {row} bytes, which is no multiple of {PIECE}"
            ));
        }
        if span != 0 && row > span as u128 {
            return Err(invalid!(
                "a tile's row takes {row} bytes, and the swizzle spans {span}. Copy several \
                 narrower tiles."
            ));
        }
        Ok(swizzle)
    }

    fn checked_promotion(&self) -> Result<Promotion> {
        match self.l2_promotion {
            0 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE),
            64 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B),
            128 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            256 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
            bytes => Err(invalid!("L2 promotion is to 0, 64, 128 or 256 bytes, not {bytes}")),
        }
    }

    fn checked_fill(&self, element: ElementType) -> Result<Fill> {
        match (self.nan_fill, float_type(element)) {
            (false, _) => Ok(Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            (true, Some(_)) => Ok(Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA),
            (true, None) => {
                Err(invalid!("a fill of NaN needs f16, bf16, f32 or f64, not {}", element.name))
            }
        }
    }
}

/// The pseudocode in `cuda.h` also has each stride span the dimension within it. The driver does not
/// ask for that, and published kernels see a matrix as slabs of columns, which breaks it.
fn check_stride(dimension: usize, stride: u128) -> Result<()> {
    let fault = if !stride.is_multiple_of(PIECE as u128) {
        format!("is no multiple of {PIECE}. Pad the rows, and give `strides`.")
    } else if stride >= STRIDE_LIMIT {
        "is not below 2^40".into()
    } else {
        return Ok(());
    };
    Err(invalid!("dimension {dimension} has a stride of {stride} bytes, which {fault}"))
}

fn float_type(element: ElementType) -> Option<DataType> {
    match (element.class, element.lanes, element.size) {
        (Class::Half, 1, _) => Some(DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16),
        (Class::BFloat, 1, _) => Some(DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16),
        (Class::Float, 1, 4) => Some(DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32),
        (Class::Float, 1, 8) => Some(DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64),
        _ => None,
    }
}

fn data_type(element: ElementType) -> Result<DataType> {
    let ElementType { name, size, class, lanes, .. } = element;
    let integer = match (class, lanes, size) {
        (Class::Signed, 1, 4) => DataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
        (Class::Signed, 1, 8) => DataType::CU_TENSOR_MAP_DATA_TYPE_INT64,
        (.., 1) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (.., 2) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (.., 4) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        (.., 8) => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => {
            return Err(invalid!(
                "an element takes 1, 2, 4 or 8 bytes, and {name} takes {size}. Cast the view."
            ));
        }
    };
    Ok(float_type(element).unwrap_or(integer))
}
