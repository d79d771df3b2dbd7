//! The defects that cuBLAS's release notes list, in the versions and on the devices that have them.
//!
//! Where the notes say that a call may go wrong, here it does. A wrong result is NaN, or zero for
//! integers. A simulated cuBLAS has patch level 0, so it lacks the fixes of patch releases.

#![allow(clippy::inconsistent_digit_grouping, reason = "the groups are those of a version")]

use std::ops::Range;

use cuda_sys::cublas::cublasStatus_t;

use super::handle::Scalar;
use super::matrix::{Matrix, Op};
use super::number::{Format, Number, ONE, real};
use crate::ViolationKind;
use crate::driver::State;
use crate::engine::clock::Stamp;
use crate::ffi::outcome::{Outcome, Stop};

const EXECUTION_FAILED: Stop = Stop::Status(cublasStatus_t::CUBLAS_STATUS_EXECUTION_FAILED.0);
const INDEX_LIMIT: i64 = i32::MAX as i64;

/// What `CUBLASLT_MATMUL_STAGES_64xAUTO` means.
const STAGE_SIZE: i64 = 64;

/// One matrix of a batched product, as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub(super) format: Format,
    pub(super) shape: [i64; 2],
    pub(super) leading: i64,
    pub(super) stride: i64,
}

impl Input {
    pub(super) fn of(stored: Matrix, leading: i64, stride: i64) -> Self {
        let shape = [stored.rows as i64, stored.columns as i64];
        Self { format: stored.format, shape, leading, stride }
    }

    fn line_bytes(self) -> i64 {
        self.leading.saturating_mul(self.format.size() as i64)
    }

    /// The elements from the first of one matrix to its last.
    pub(super) fn span(self) -> i64 {
        (self.shape[1] - 1).saturating_mul(self.leading).saturating_add(self.shape[0])
    }

    /// Whether a matrix starts on an element of the one before, and is under 256 KiB.
    fn is_small_and_shared(self) -> bool {
        let [rows, columns] = self.shape;
        let bytes = rows.saturating_mul(columns).saturating_mul(self.format.size() as i64);
        bytes < 256 << 10 && self.stride < self.span() && self.stride % self.leading.max(1) < rows
    }
}

impl State {
    /// Versions are written as `12_06_03` for cuBLAS 12.6.3.
    pub(super) fn cublas_in(&self, versions: Range<u32>) -> bool {
        let (major, minor) = self.config.cublas();
        versions.contains(&(major * 10_000 + minor * 100))
    }

    /// Says why a call is about to go wrong, if it is.
    pub(super) fn defect(&self, strikes: bool, name: &str) -> bool {
        if strikes {
            eprintln!("cuda-sim: {} meets cuBLAS's defect {name}", self.call.name);
        }
        strikes
    }

    /// The factor that turns a result into a wrong one, if the defect strikes.
    pub(super) fn spoiler(&self, strikes: bool, name: &str) -> Number {
        if self.defect(strikes, name) { real(f64::NAN) } else { ONE }
    }

    pub(super) fn defective_access(&mut self, strikes: bool, name: &str) -> Outcome {
        if !strikes {
            return Ok(());
        }
        let problem = format!("cuBLAS's defect {name} makes it access memory out of bounds");
        Err(self.refuse(ViolationKind::OutOfBounds, EXECUTION_FAILED, problem))
    }

    /// For a defect that ends the process or the context. Here only the call fails.
    pub(super) fn defective_crash(&self, strikes: bool, name: &str) -> Outcome {
        if self.defect(strikes, name) { Err(EXECUTION_FAILED) } else { Ok(()) }
    }

    fn is_blackwell_geforce(&self) -> bool {
        matches!(self.config.sm(), 120 | 121)
    }

    /// The defects of any GEMM, through cuBLAS or cuBLASLt.
    pub(super) fn gemm_defects(&mut self, k: i64, batches: i64, inputs: [Input; 2]) -> Outcome {
        let divides_by_zero = k == 0 && self.cublas_in(0..12_06_00);
        self.defective_crash(divides_by_zero, "4614629, a floating-point exception at k = 0")?;
        if batches == 1 {
            return Ok(());
        }
        let overreads = self.cublas_in(13_01_00..13_06_01)
            && self.is_blackwell_geforce()
            && inputs.into_iter().any(Input::is_small_and_shared);
        self.defective_access(overreads, "6040940")?;
        let misaligns = self.cublas_in(11_00_00..11_05_01)
            && inputs.iter().any(|input| input.format.size() == 2 && input.stride % 8 != 0);
        self.defective_crash(misaligns, "of batch strides that are not multiples of 8")
    }

    pub(super) fn has_algorithm_66(&self) -> bool {
        self.config.cublas() >= (12, 6) && (90..120).contains(&self.config.sm())
    }

    /// What the result of algorithm 66 is multiplied by, if it splits k into one of `splits` parts.
    pub(super) fn algorithm_66_spoiler(
        &mut self,
        k: i64,
        splits: &[i64],
        matrices: &[Input],
    ) -> Number {
        let loses_remainder =
            splits.iter().any(|&parts| k > parts && k % parts != 0 && k / parts % STAGE_SIZE == 0);
        let has_vast_line = matrices.iter().any(|matrix| matrix.line_bytes() > INDEX_LIMIT);
        // Tensor memory is not modelled. A second handle stands for another kernel that uses it.
        let has_rival = self.config.sm() >= 100 && self.blas().lt_handles.len() > 1;
        self.spoiler(loses_remainder && self.cublas_in(12_06_03..13_08_00), "6580689")
            * self.spoiler(has_vast_line && self.cublas_in(12_06_03..13_02_02), "CUB-9572")
            * self.spoiler(has_rival && self.cublas_in(12_08_00..13_02_02), "5807900")
    }

    /// Whether the heuristic picks algorithm 68 for this A, on which it then fails.
    pub(super) fn picks_algorithm_68(&self, a: Input) -> bool {
        let is_vast = a.leading.saturating_mul(a.shape[1]) > INDEX_LIMIT;
        is_vast && a.format == Format::F32 && self.cublas_in(13_06_00..u32::MAX)
    }

    pub(super) fn integer_refusal(&self, d: Input, batches: i64) -> Outcome {
        let is_large = d.format == Format::I32 && (d.shape[1] > 65_536 || batches > 1);
        self.limit(
            !(is_large && self.cublas_in(13_00_02..13_02_00)),
            "cuBLAS does not have defect 5541380",
        )
    }

    /// The defects of cuBLASLt that strike whatever the algorithm is. The output is the last matrix.
    pub(super) fn matmul_spoiler(&mut self, matrices: &[Input]) -> Outcome<Number> {
        let d = matrices[matrices.len() - 1];
        let is_vector = d.shape.contains(&1);
        let is_vast = matrices.iter().any(|matrix| matrix.span() > 1 << 31);
        self.defective_access(is_vector && is_vast && self.cublas_in(0..12_08_04), "5113092")?;
        let is_long = matrices.iter().flat_map(|matrix| matrix.shape).any(|side| side >= 1 << 20);
        let wrong_vector = is_vector && is_long && self.cublas_in(0..11_05_02);
        let wrong_integers = d.format == Format::I32 && self.cublas_in(0..13_00_02);
        Ok(self.spoiler(wrong_vector, "of a gemv with a side of 2^20")
            * self.spoiler(wrong_integers, "CUB-8874"))
    }

    /// cuBLAS's own products run on cuBLASLt's kernels and have their defects. A caller has no say in
    /// the algorithm, so here it is the worst one that the matrices allow. They are A, B and C.
    pub(super) fn plain_spoiler(
        &mut self,
        k: i64,
        batches: i64,
        matrices: [Input; 3],
    ) -> Outcome<Number> {
        self.integer_refusal(matrices[2], batches)?;
        self.defective_crash(self.picks_algorithm_68(matrices[0]), "of algorithm 68")?;
        let mut spoiler = self.matmul_spoiler(&matrices)?;
        // An output of one column has no second line to align.
        let is_aligned = |matrix: &Input| matrix.shape[1] == 1 || matrix.line_bytes() % 16 == 0;
        if k > 0 && self.has_algorithm_66() && matrices.iter().all(is_aligned) {
            spoiler = spoiler * self.algorithm_66_spoiler(k, &[2, 4, 8, 16], &matrices);
        }
        Ok(spoiler)
    }

    pub(super) fn grouped_spoiler(&self) -> Number {
        let sm = self.config.sm();
        self.spoiler(sm == 90 && self.cublas_in(13_04_00..13_08_00), "6681084")
            * self.spoiler(sm >= 100 && self.cublas_in(13_07_00..u32::MAX), "6798616")
    }

    /// Reports a product that comes straight after the kernel that writes one of its factors. Early
    /// launches are not modelled, so cuBLAS's own reductions stand for the kernels that allow one.
    pub(super) fn check_early_read(&mut self, product: Option<Stamp>, factors: [Scalar; 2]) {
        let Some((product, (writer, address))) = product.zip(self.blas().last_result) else {
            return;
        };
        let strikes = (product.lane, product.tick) == (writer.lane, writer.tick + 1)
            && factors.iter().any(|it| matches!(it, Scalar::Device(at) if at.address == address))
            && matches!(self.config.sm() / 10, 10 | 12)
            && self.cublas_in(13_01_00..13_06_01);
        if strikes {
            let problem = "cuBLAS's defect CUB-10409 reads a factor before it is written";
            self.report(ViolationKind::Race, problem);
        }
    }

    /// A second handle stands for another thread's GEMM.
    pub(super) fn symm_defects(&mut self) -> Outcome {
        let has_rival = self.blas().handles.len() > 1;
        let races = has_rival && self.config.sm() == 90 && self.cublas_in(0..12_05_03);
        self.defective_access(races, "4403010")
    }

    pub(super) fn syrk_defects(&self, a: Input, c: Input) -> Outcome {
        let overflows = matches!(c.format, Format::F64 | Format::C64)
            && a.span().max(c.span()) > 1 << 31
            && self.cublas_in(0..11_08_01);
        self.defective_crash(overflows, "of a syrk of over 2^31 elements")
    }

    pub(super) fn symv_defects(&self, format: Format, side: i64) -> Outcome {
        let limit = match format.size() {
            4 => 131_072,
            8 => 92_673,
            _ => 65_536,
        };
        self.defective_crash(side >= limit && self.cublas_in(0..12_05_02), "of a large symv")
    }

    /// What a nonzero beta is multiplied by in a product of a matrix and a vector.
    pub(super) fn gemv_beta_spoiler(&self, op: Op, outputs: i64) -> Number {
        let strikes = self.cublas_in(13_06_00..13_06_01)
            && self.is_blackwell_geforce()
            && op != Op::Plain
            && outputs > 3_145_680;
        self.spoiler(strikes, "CUB-10445 if beta is not 0")
    }

    pub(super) fn gemv_refusal(&self) -> Outcome {
        self.limit(!self.cublas_in(13_05_01..13_06_01), "cuBLAS does not have defect 6435705")
    }

    pub(super) fn gemv_defects(&mut self, op: Op, outputs: i64, increment: i64) -> Outcome {
        self.gemv_refusal()?;
        let overflows = op != Op::Plain && outputs.saturating_mul(increment) > INDEX_LIMIT;
        self.defective_access(overflows && self.cublas_in(0..13_07_00), "6207926")
    }
}

/// A zero beta stays zero, so that the output is still not read.
pub(super) fn spoil_beta(beta: Number, spoiler: Number) -> Number {
    if beta == real(0.0) || spoiler == ONE { beta } else { spoiler }
}
