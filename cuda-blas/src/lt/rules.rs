//! Which products cuBLASLt may be given: the rules of its [manual], and the defects of a version.
//!
//! [manual]: https://docs.nvidia.com/cuda/cublas/index.html#cublasltmatmul

use cuda_driver::{ComputeCapability, ErrorKind, Result};

use super::problem::{Activation, Addend, Alignments, Bias, Pointers, Problem, Summed};
use super::scales::Scaling;
use crate::ffi::{Defect, Errata, Release};
use crate::product::{MAX_INTEGER_LINES, MAX_VECTOR_LEN, MAX_VECTOR_SIDE, batch_defect};
use crate::types::{Bits, describe, is_fp8, is_wide, unsupported};
use crate::view::Layout;

impl Problem {
    /// `a`, `b`, `c` and `d`, each with the size of its elements.
    pub(super) fn matrices(&self) -> [(Layout, usize); 4] {
        let types = self.types;
        [(self.a, types.a), (self.b, types.b), (self.c(), types.c), (self.d, types.d)]
            .map(|(layout, element)| (layout, describe(element).1))
    }

    /// A defect of the product itself, which rules cuBLASLt out.
    pub(super) fn product_defect(&self, errata: Errata) -> Option<Defect> {
        let (d, matrices) = (self.d, self.matrices());
        let is_vast = matrices.iter().any(|(layout, _)| is_wide([layout.extent().unwrap_or(0)]));
        let side = d.inner.max(d.outer);
        let adds_to_long = self.addend != Addend::None && side > MAX_VECTOR_LEN;
        let defect = errata.first([
            (Defect::VectorSpan, d.is_vector() && is_vast),
            (Defect::VectorLength, d.is_vector() && adds_to_long),
            (Defect::VectorSide, d.is_vector() && side.max(self.a.columns()) > MAX_VECTOR_SIDE),
            (Defect::BatchAddend, d.count > 1 && matches!(self.addend, Addend::Separate(_))),
            (Defect::IntegerResult, self.is_integer()),
            (
                Defect::IntegerSize,
                self.is_integer() && (d.count > 1 || d.outer > MAX_INTEGER_LINES),
            ),
        ]);
        let is_batch = d.count > 1;
        defect.or(batch_defect(errata, [self.a, self.b], matrices[0].1).filter(|_| is_batch))
    }

    /// A defect that is avoided by applying the bias and the activation apart from the product.
    pub(super) fn epilogue_defect(&self, errata: Errata) -> Option<Defect> {
        let biases_vector = self.bias != Bias::None && self.d.is_vector();
        let accumulates_fp8 = self.is_fp8() && self.addend == Addend::InPlace;
        let sums_input = matches!(self.bias, Bias::Gradient(Summed::A | Summed::B, _));
        errata.first([
            (Defect::SplitBiasGradient, sums_input),
            match self.activation {
                None => (Defect::VectorBias, biases_vector),
                Some(Activation::Relu) => (Defect::VectorReluBias, biases_vector),
                Some(Activation::Gelu) => (Defect::Fp8Gelu, accumulates_fp8),
            },
        ])
    }

    /// Whether cuBLASLt may be given an epilogue that [trains](Self::trains). One that it has no
    /// name for is ruled out by `Kernel::new`.
    pub(super) fn can_fuse_training(
        &self,
        release: Release,
        [.., z_alignment]: Alignments,
    ) -> bool {
        let z = self.preactivation.layout().map_or(0, |z| z.leading | z.stride);
        // cuBLASLt demands this of a batch, though its manual does not say so.
        let follows = |z: Layout| z.count == 1 || z.stride >= z.outer.saturating_mul(z.leading);
        let sums_along_lines = match self.bias {
            Bias::Gradient(input @ (Summed::A | Summed::B), _) => self.summed(input).is_row_major(),
            _ => false,
        };
        // With a k of 1, the backward forms go out of bounds (from cuBLAS 11.5.1, with no fix
        // listed) or give a wrong bias gradient (before 12.3.4). A vector's bias has its defects.
        release >= Release(11, 11, 0)
            && self.a.columns() > 1
            && !self.d.is_vector()
            && !sums_along_lines
            && z.is_multiple_of(8)
            && self.preactivation.layout().is_none_or(follows)
            && z_alignment >= 16
    }

    /// Whether its sizes and layouts are ones that cuBLASLt takes. FP8 has more rules. Integer
    /// factors must be 0 or 1, which cannot be known of those on the device.
    pub(super) fn suits_lt(&self) -> bool {
        let is_too_large = |(l, _): (Layout, _)| is_wide([l.inner, l.outer, l.leading, l.count]);
        let sizes = self.d.inner | self.a.columns() | self.c().leading | self.d.leading;
        !self.matrices().into_iter().any(is_too_large)
            && (!self.is_integer()
                || (self.has_contiguous_depth()
                    && sizes.is_multiple_of(4)
                    && !self.has_device_factors))
    }

    /// What NVIDIA calls the TN format. It holds whether or not `a` and `b` are exchanged.
    fn has_contiguous_depth(&self) -> bool {
        self.a.is_row_major() && !self.b.is_row_major()
    }

    /// FP8 has no route but cuBLASLt, some versions of which do not check the alignment.
    pub(super) fn check_fp8(
        &self,
        pointers: &Pointers,
        release: Release,
        device: ComputeCapability,
    ) -> Result<()> {
        let ada = ComputeCapability::new(8, 9);
        let oldest = if device == ada { Release(12, 1, 3) } else { Release(11, 11, 0) };
        if device < ada || release < oldest {
            return Err(unsupported!(
                "FP8 needs compute capability 8.9 with cuBLAS 12.1.3, or 9.0 with cuBLAS 11.11, \
                 or later. This is {device} with cuBLAS {release}."
            ));
        }
        if matches!(device.major(), 8 | 9 | 12) && !self.has_contiguous_depth() {
            let fault = if self.a.is_row_major() { "b is row-major" } else { "a is column-major" };
            return Err(unsupported!(
                "at compute capability {device}, FP8 needs a row-major a and a column-major b, but \
                 {fault} in {self}. Store it the other way."
            ));
        }
        let places = [("a", pointers.a), ("b", pointers.b), ("c", pointers.c), ("d", pointers.d)];
        for ((name, address), (layout, size)) in places.into_iter().zip(self.matrices()) {
            let [line, leading, stride] =
                [layout.inner, layout.leading, layout.stride].map(|len| len.saturating_mul(size));
            // The rule on the length of the output's lines counts in the elements of `c`.
            let length = if name == "d" { 0 } else { line };
            if !(address.0 as usize | length | leading | stride).is_multiple_of(16) {
                let name = if name == "c" && pointers.c.0 == 0 { "d" } else { name };
                return Err(unsupported!(
                    "FP8 needs offsets, lines and strides that are multiples of 16 bytes, but \
                     {name} is {layout} at {:#x}, with lines of {line} bytes, {leading} bytes \
                     apart. Pad it.",
                    address.0
                ));
            }
        }
        Ok(())
    }

    /// Why cuBLASLt may have no algorithm for an FP8 product that keeps the rules of its manual.
    pub(super) fn fp8_advice(&self) -> String {
        // TransformerEngine demands this where the manual asks for a multiple of 4.
        let (input, lines) = (usize::from(!self.d.is_row_major()), self.d.outer);
        if self.scaling[input] == Scaling::Blocks1x128 && !lines.is_multiple_of(8) {
            let (name, axis) = [("a", "rows"), ("b", "columns")][input];
            return format!(
                "With Blocks1x128 scales, {name} may need a multiple of 8 {axis}, and it has \
                 {lines}. Pad it."
            );
        }
        "Keep each size below 2^31 and the bias aligned to 16 bytes, or try a bf16 output.".into()
    }

    pub(super) fn check_scaling(&self, release: Release, device: ComputeCapability) -> Result<()> {
        use Scaling::{Blocks1x128, Blocks128x128, RowWise, Tensor};
        let has_blocks = match self.scaling {
            [Scaling::None, _] | [Tensor, Tensor] => return Ok(()),
            [RowWise, RowWise] => false,
            [Blocks1x128, Blocks1x128 | Blocks128x128] | [Blocks128x128, Blocks1x128] => true,
            [a, b] => {
                return Err(unsupported!(
                    "cuBLASLt cannot pair {a:?} scales with {b:?} ones. Give both inputs one kind, \
                     or Blocks1x128 to one and Blocks128x128 to the other."
                ));
            }
        };
        let fits_blocks = (self.d.inner | self.d.outer).is_multiple_of(4) && self.a.columns() > 0;
        let need = if device != ComputeCapability::new(9, 0) || release < Release(12, 9, 0) {
            "compute capability 9.0 and cuBLAS 12.9"
        } else if is_fp8(self.types.d) || self.d.count > 1 {
            "one output of f16, bf16 or f32"
        } else if has_blocks && !fits_blocks {
            "an m and an n that are multiples of 4, and a k above 0"
        } else {
            return Ok(());
        };
        Err(unsupported!(
            "{:?} scales need {need}. This is {self}, at {device} with cuBLAS {release}.",
            self.scaling[0]
        ))
    }
}

/// The rules on what may change from one run of an FP8 plan to the next.
pub(super) fn check_fp8_run(errata: Errata, pointers: &Pointers, beta: Bits) -> Result<()> {
    let [a, b, d] = pointers.scales;
    let are_aligned = (a.0 | b.0 | d.0 | pointers.amax.0).is_multiple_of(16);
    if !are_aligned && errata.has(Defect::Fp8ScaleAlignment) {
        let advice =
            "Give each scale and amax a buffer of its own, or every fourth element of one.";
        return Err(errata.refuse(Defect::Fp8ScaleAlignment, ErrorKind::InvalidArgument, advice));
    }
    let may_add = f32::from_bits(beta as u32) != 0.0 || pointers.factors[1].0 != 0;
    if errata.release < Release(12, 0, 0) && may_add {
        return Err(unsupported!(
            "FP8 with a nonzero beta needs cuBLAS 12. Install a newer cuBLAS."
        ));
    }
    Ok(())
}
