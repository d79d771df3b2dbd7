//! What a plan is made for, apart from where the operands lie.

use std::ffi::c_void;
use std::{fmt, ptr};

use cuda_driver::{Buffer, Result};
use cuda_sys::cublas::cudaDataType_t as DataType;

use super::scales::Scaling;
use crate::product::{ZEROS_DEPTH, check_product};
use crate::types::{Bits, describe, invalid, is_fp8, one, unsupported};
use crate::view::{Address, Grid, Layout};

/// The element types of a product. `MatmulInput` derives the others from `a`, `b` and `d`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Types {
    pub(super) a: DataType,
    pub(super) b: DataType,
    pub(super) c: DataType,
    pub(super) d: DataType,
    pub(super) scalar: DataType,
}

impl Types {
    pub(super) fn bias(self) -> DataType {
        if is_fp8(self.a) && self.d != DataType::CUDA_R_16F {
            DataType::CUDA_R_16BF
        } else {
            self.d
        }
    }
}

/// A function that a [`Matmul`](crate::Matmul) applies to each element last.
///
/// See NVIDIA's [`cublasLtEpilogue_t`](https://docs.nvidia.com/cuda/cublas/index.html#cublasltepilogue-t).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// GELU in its tanh approximation, as GPT-2 uses it.
    Gelu,
}

/// The matrix that `beta` multiplies: none, the output itself, or another one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Addend {
    None,
    InPlace,
    Separate(Layout),
}

/// Whether a bias is added to each row or to each column, or its gradient is stored, and its length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Bias {
    None,
    Row(usize),
    Column(usize),
    Gradient(Summed, usize),
}

/// The matrix whose sums are a bias gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Summed {
    A,
    B,
    D,
}

/// The input of the activation, which a forward pass saves and a backward pass is given.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Preactivation {
    None,
    Saved(Layout),
    Given(Layout),
}

impl Preactivation {
    pub(super) fn layout(self) -> Option<Layout> {
        match self {
            Self::None => None,
            Self::Saved(layout) | Self::Given(layout) => Some(layout),
        }
    }
}

/// The types, layouts and options of a `Matmul`, which the docs call its form. `a` and `b` are as
/// the user gave them, even if cuBLASLt gets them exchanged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    pub(super) types: Types,
    pub(super) a: Layout,
    pub(super) b: Layout,
    pub(super) d: Layout,
    /// Whether `a` and `b` stand for their conjugates. Only a `gemm` has complex inputs.
    pub(super) conjugates: [bool; 2],
    pub(super) addend: Addend,
    pub(super) bias: Bias,
    pub(super) activation: Option<Activation>,
    pub(super) preactivation: Preactivation,
    pub(super) has_device_factors: bool,
    /// Of `a` and `b`.
    pub(super) scaling: [Scaling; 2],
    pub(super) has_output_scale: bool,
    pub(super) has_amax: bool,
    pub(super) fast_accumulation: bool,
}

/// Where the operands of one run lie. One that is absent is null.
#[derive(Clone, Copy, Default)]
pub(super) struct Pointers {
    pub(super) a: Address,
    pub(super) b: Address,
    pub(super) c: Address,
    pub(super) d: Address,
    pub(super) bias: Address,
    pub(super) preactivation: Address,
    /// `alpha` and `beta`, if they are on the device.
    pub(super) factors: [Address; 2],
    /// The FP8 scales of `a`, `b` and `d`.
    pub(super) scales: [Address; 3],
    pub(super) amax: Address,
}

/// For each of `a`, `b`, `c`, `d`, the bias and the preactivation, a power of two that divides its
/// address.
pub(super) type Alignments = [u8; 6];

impl Pointers {
    /// Tensor cores need no more than this many bytes. Ignoring any further alignment lets one plan
    /// serve more buffers.
    const FULL_ALIGNMENT: u64 = 16;

    /// Where `alpha` and `beta` are: on the device, or else in `scalars`.
    pub(super) fn factors_or(&self, scalars: &[Bits; 2]) -> [*const c_void; 2] {
        match self.factors {
            [Address::NULL, _] => scalars.each_ref().map(|bits| ptr::from_ref(bits).cast()),
            factors => factors.map(|address| address.pointer::<c_void>().cast_const()),
        }
    }

    /// With `zeros` in place of both inputs, for a k of 0.
    pub(super) fn with_zeros(self, zeros: Option<&Buffer<u8>>) -> Self {
        let address = zeros.map(|zeros| Address(zeros.as_raw()));
        Self { a: address.unwrap_or(self.a), b: address.unwrap_or(self.b), ..self }
    }

    /// The operands and the scalars of a [staged](Problem::staged) product, which goes to `d`.
    pub(super) fn staged(self, types: Types, d: Address) -> (Self, [Bits; 2]) {
        (Self { d, factors: [Address::NULL; 2], ..self }, [one(types.scalar), 0])
    }

    /// The greatest alignment that each operand has, up to 16 bytes.
    pub(super) fn alignments(&self) -> Alignments {
        [self.a, self.b, self.c, self.d, self.bias, self.preactivation]
            .map(|address| 1 << (address.0 | Self::FULL_ALIGNMENT).trailing_zeros())
    }
}

impl Problem {
    /// `d = a * b`.
    pub(super) fn new(types: Types, a: Grid, b: Grid, d: Layout) -> Self {
        Self {
            types,
            a: a.layout,
            b: b.layout,
            d,
            conjugates: [a.is_conjugated, b.is_conjugated],
            addend: Addend::None,
            bias: Bias::None,
            activation: None,
            preactivation: Preactivation::None,
            has_device_factors: false,
            scaling: [Scaling::None; 2],
            has_output_scale: false,
            has_amax: false,
            fast_accumulation: false,
        }
    }

    pub(super) fn is_fp8(&self) -> bool {
        is_fp8(self.types.a)
    }

    pub(super) fn is_integer(&self) -> bool {
        self.types.a == DataType::CUDA_R_8I
    }

    pub(super) fn has_epilogue(&self) -> bool {
        self.bias != Bias::None
            || self.activation.is_some()
            || self.preactivation != Preactivation::None
    }

    /// Without its epilogue.
    pub(super) fn bare(self) -> Self {
        Self { bias: Bias::None, activation: None, preactivation: Preactivation::None, ..self }
    }

    /// Whether its epilogue would lose accuracy if the product were first rounded to a 16-bit `d`.
    pub(super) fn must_not_round_first(&self) -> bool {
        let sums_input = matches!(self.bias, Bias::Gradient(Summed::A | Summed::B, _));
        let reads_product = self.has_epilogue() && !(sums_input && self.only_sums());
        reads_product && describe(self.types.d).1 == 2
    }

    /// Whether its epilogue is a bias gradient and nothing else.
    pub(super) fn only_sums(&self) -> bool {
        matches!(self.bias, Bias::Gradient(..)) && Self { bias: Bias::None, ..*self } == self.bare()
    }

    /// Just `a * b`, into a dense matrix of the type that it is summed in. Another kernel applies
    /// the factors and the epilogue, and is the only one that rounds.
    pub(super) fn staged(self) -> Self {
        let (Layout { inner, outer, count, .. }, sum) = (self.d, self.types.scalar);
        Self {
            types: Types { c: sum, d: sum, ..self.types },
            d: Layout { leading: inner, ..self.d }.batched(count, inner * outer),
            addend: Addend::None,
            has_device_factors: false,
            ..self.bare()
        }
    }

    /// Whether its epilogue is one that only training uses.
    pub(super) fn trains(&self) -> bool {
        self.preactivation != Preactivation::None || matches!(self.bias, Bias::Gradient(..))
    }

    /// The matrix that has an element of the bias gradient for each row.
    pub(super) fn summed(&self, which: Summed) -> Layout {
        match which {
            Summed::A => self.a,
            Summed::B => self.b.t(),
            Summed::D if self.d.is_row_major() => self.d.t(),
            Summed::D => self.d,
        }
    }

    /// The same problem, unless k is 0. Then the inputs get the layouts of the zeros that are
    /// multiplied in their place.
    pub(super) fn with_depth(mut self) -> Self {
        if self.a.columns() == 0 {
            self.a = Layout::row_major(self.d.rows(), ZEROS_DEPTH);
            self.b = Layout::column_major(ZEROS_DEPTH, self.d.columns());
        }
        self
    }

    pub(super) fn c(&self) -> Layout {
        match self.addend {
            Addend::Separate(c) => c,
            Addend::None | Addend::InPlace => self.d,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let (c, d) = (self.c(), self.d);
        check_product("matmul", self.a, self.b, d)?;
        if (c.order, c.inner, c.outer) != (d.order, d.inner, d.outer)
            || (c.count != 1 && c.count != d.count)
        {
            return Err(invalid!(
                "matmul cannot add {c} to {d}. The two need the same shape and order, and the \
                 addend is one matrix or a batch as long."
            ));
        }
        if let Some(z) = self.preactivation.layout()
            && (z.order, z.inner, z.outer, z.count) != (d.order, d.inner, d.outer, d.count)
        {
            return Err(invalid!("the preactivation {z} needs the shape, order and batch of {d}"));
        }
        if self.trains() && self.is_fp8() {
            return Err(unsupported!("an FP8 product takes no preactivation and no bias gradient"));
        }
        self.check_bias()
    }

    /// cuBLASLt adds its bias to each contiguous line of the output, and has no other kind.
    fn check_bias(&self) -> Result<()> {
        let d = self.d;
        let (len, line, order, other) = match self.bias {
            Bias::None => return Ok(()),
            Bias::Gradient(which, len) => return self.check_gradient(which, len),
            Bias::Row(len) => (len, "row", d.is_row_major(), "column_bias"),
            Bias::Column(len) => (len, "column", !d.is_row_major(), "bias"),
        };
        if !order {
            return Err(unsupported!(
                "cuBLASLt adds a bias to every {line} only of a {line}-major output, and this one \
                 is {d}. Make it {line}-major, or see whether Matmul::{other} is what you mean."
            ));
        }
        if len != d.inner {
            return Err(invalid!(
                "a bias for every {line} of {d} needs {} elements, not {len}",
                d.inner
            ));
        }
        Ok(())
    }

    fn check_gradient(&self, which: Summed, len: usize) -> Result<()> {
        let needed = self.summed(which).rows();
        if self.d.count != 1 || len != needed {
            return Err(invalid!(
                "a bias gradient needs a single product and {needed} elements, not {self}"
            ));
        }
        Ok(())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, d] = [self.types.a, self.types.b, self.types.d].map(|kind| describe(kind).0);
        write!(f, "{a} {} by {b} {} into {d} {}", self.a, self.b, self.d)?;
        match self.addend {
            Addend::None => {}
            Addend::InPlace => f.write_str(", accumulating")?,
            Addend::Separate(c) => write!(f, ", plus {c}")?,
        }
        match self.bias {
            Bias::None => {}
            Bias::Row(len) => write!(f, ", with a bias of {len}")?,
            Bias::Column(len) => write!(f, ", with a column bias of {len}")?,
            Bias::Gradient(which, len) => {
                write!(f, ", with a bias gradient of {len} from {which:?}")?
            }
        }
        if let Some(activation) = self.activation {
            write!(f, ", with {activation:?}")?;
        }
        match self.preactivation {
            Preactivation::None => {}
            Preactivation::Saved(z) => write!(f, ", saving {z}")?,
            Preactivation::Given(z) => write!(f, "'s gradient at {z}")?,
        }
        let [a, b] = self.scaling;
        if a != Scaling::None {
            write!(f, ", with input scales ({a:?}, {b:?})")?;
        }
        let options = [
            (self.has_device_factors, "factors on the device"),
            (self.has_output_scale, "an output scale"),
            (self.has_amax, "amax"),
            (self.fast_accumulation, "fast accumulation"),
        ];
        options
            .iter()
            .filter(|(is_set, _)| *is_set)
            .try_for_each(|(_, name)| write!(f, ", with {name}"))
    }
}
