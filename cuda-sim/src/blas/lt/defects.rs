//! The defects that the release notes list for cuBLASLt alone. See [`crate::blas::defects`].

#![allow(clippy::inconsistent_digit_grouping, reason = "the groups are those of a version")]

use super::algorithm::Algorithm;
use super::epilogue::{Activation, Summed};
use super::problem::{Layout, Problem};
use crate::blas::defects::spoil_beta;
use crate::blas::matrix::Op;
use crate::blas::number::{Number, ONE, ZERO};
use crate::driver::State;
use crate::ffi::outcome::Outcome;

impl Problem {
    /// m, n and k.
    fn sizes(&self) -> [i64; 3] {
        let [m, n] = self.layouts[3].shape;
        [m, n, self.ops[0].shape(self.layouts[0].shape)[1]]
    }

    fn is_gemv_like(&self) -> bool {
        self.layouts[3].shape.contains(&1)
    }

    /// What some versions refuse to plan or to run.
    pub(super) fn check_refusals(&self, state: &State) -> Outcome {
        let d = self.layouts[3];
        if self.is_gemv_like() {
            state.gemv_refusal()?;
        }
        state.integer_refusal(d.as_input(), d.batches)?;
        let shares_bias = d.batches > 1 && self.bias.is_some_and(|(_, stride)| stride == 0);
        state.limit(
            !(shares_bias && state.cublas_in(0..11_09_02)),
            "one bias for a whole batch has cuBLAS 11.9.2",
        )
    }

    /// Makes a run go wrong as NVIDIA's would. `beta` is `None` if it is on the device.
    pub(super) fn suffer(
        &mut self,
        state: &mut State,
        algorithm: &Algorithm,
        beta: Option<Number>,
        is_in_place: bool,
    ) -> Outcome<Damage> {
        let ([a, b, _, d], [m, n, k]) = (self.layouts, self.sizes());
        state.gemm_defects(k, d.batches, [a, b].map(Layout::as_input))?;
        let matrices = self.layouts.map(Layout::as_input);
        let mut spoiler = state.matmul_spoiler(&matrices)?;
        match algorithm.id(state) {
            66 => {
                let splits = [algorithm.splits.into()];
                spoiler = spoiler * state.algorithm_66_spoiler(k, &splits, &matrices);
            }
            68 => {
                state.defective_crash(state.picks_algorithm_68(matrices[0]), "of algorithm 68")?
            }
            _ => {}
        }
        // cuBLASLt 13.1 has a message for this rule, which its manual lacks.
        state.rule(
            d.batches == 1
                || self.training.aux.is_none_or(|(aux, stride)| stride >= aux.pitched_len()),
            "the batch stride of GELU's input is at least its columns times its leading dimension",
        )?;
        let is_illegal = (60..70).contains(&state.config.sm())
            && state.cublas_in(0..12_05_03)
            && d.batches > 1
            && !is_in_place
            && beta != Some(ZERO);
        state.defective_crash(is_illegal, "4566993, an illegal instruction")?;

        let may_lose_bias = self.is_gemv_like() && self.bias.is_some();
        let ignores_bias =
            may_lose_bias && self.activation != Activation::Gelu && state.cublas_in(0..12_00_00);
        if state.defect(ignores_bias, "of an ignored bias where m or n is 1") {
            self.bias = None;
        }
        let wrong_bias = may_lose_bias
            && self.activation == Activation::Identity
            && state.cublas_in(12_00_00..12_08_04);
        let wrong_gelu = a.format.is_fp8()
            && !d.format.is_fp8()
            && self.activation == Activation::Gelu
            && (is_in_place, beta) == (true, Some(ONE))
            && state.cublas_in(12_02_05..12_03_04);
        let is_backward = self.activation == Activation::GeluGradient;
        state.defective_access(is_backward && k == 1, "of backward epilogues at k = 1")?;
        let wrong_sums = self.training.sums.is_some_and(|(which, _)| which != Summed::D)
            && ((k == 1 && state.cublas_in(0..12_03_04))
                || (algorithm.splits > 1
                    && state.config.sm() >= 80
                    && state.cublas_in(0..12_00_00)));
        let result = state.spoiler(wrong_bias, "5104822")
            * state.spoiler(wrong_gelu, "of FP8 with GELU in place")
            * state.spoiler(wrong_sums, "of an input's bias gradient")
            * spoiler;
        let beta = match (m, n, self.ops) {
            (_, 1, [op, _]) => state.gemv_beta_spoiler(op, m),
            (1, _, [_, Op::Plain]) => state.gemv_beta_spoiler(Op::Transpose, n),
            _ => ONE,
        };
        Ok(Damage { result, beta })
    }
}

/// Factors that are 1 in a run that goes right.
#[derive(Clone, Copy)]
pub(super) struct Damage {
    pub(super) result: Number,
    beta: Number,
}

impl Damage {
    pub(super) fn beta(self, beta: Number) -> Number {
        spoil_beta(beta, self.beta)
    }
}
