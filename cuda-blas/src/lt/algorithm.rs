//! The algorithms that cuBLASLt offers, and which of them are safe from its defects.

use std::ptr;

use cuda_driver::Result;
use cuda_sys::cublaslt::{
    Api, cublasLtMatmulAlgo_t, cublasLtMatmulAlgoConfigAttributes_t as Attribute,
};

use super::problem::Problem;
use crate::ffi::{Defect, Errata, call};
use crate::product::{has_vast_line, is_vast_input};

/// The most that a search asks for.
pub(super) const MAX_CANDIDATES: usize = 32;

#[derive(Clone, Copy, Default)]
pub(crate) struct Algorithm(pub(crate) cublasLtMatmulAlgo_t);

/// An algorithm, and the defect that it would meet.
pub(super) type Candidate = (Algorithm, Option<Defect>);

impl Algorithm {
    /// The defect that it would meet on `problem`.
    pub(super) fn defect(
        &self,
        api: &Api,
        errata: Errata,
        problem: &Problem,
    ) -> Result<Option<Defect>> {
        let defects =
            [Defect::UnevenSplit, Defect::VastLine, Defect::TensorMemory, Defect::VastInput];
        if !defects.into_iter().any(|defect| errata.has(defect)) {
            return Ok(None);
        }
        let is_vast = |input| is_vast_input(input, problem.types.a);
        match self.get(api, Attribute::CUBLASLT_ALGO_CONFIG_ID)? {
            66 => {}
            68 => {
                return Ok(
                    errata.first([(Defect::VastInput, is_vast(problem.a) || is_vast(problem.b))])
                );
            }
            _ => return Ok(None),
        }
        let splits = self.get(api, Attribute::CUBLASLT_ALGO_CONFIG_SPLITK_NUM)?.max(1) as usize;
        let stage = stage_size(self.get(api, Attribute::CUBLASLT_ALGO_CONFIG_STAGES_ID)?);
        let (k, matrices) = (problem.a.columns(), problem.matrices());
        Ok(errata.first([
            (Defect::UnevenSplit, !k.is_multiple_of(splits) && (k / splits).is_multiple_of(stage)),
            (Defect::VastLine, matrices.iter().any(|&(layout, size)| has_vast_line(layout, size))),
            (Defect::TensorMemory, true),
        ]))
    }

    /// `attribute` is one of 32 bits.
    fn get(&self, api: &Api, attribute: Attribute) -> Result<u32> {
        let (mut value, mut written) = (0_u32, 0);
        let output = ptr::from_mut(&mut value).cast();
        // SAFETY: the algorithm is cuBLASLt's own, and the output is as long as stated.
        unsafe {
            call!(
                api,
                cublasLtMatmulAlgoConfigGetAttribute(&self.0, attribute, output, 4, &mut written)
            )
        }?;
        Ok(value)
    }
}

/// The candidates that meet no defect.
pub(super) fn usable(candidates: &[Candidate]) -> Vec<Algorithm> {
    candidates.iter().filter(|(_, defect)| defect.is_none()).map(|candidate| candidate.0).collect()
}

/// The first number in the name of a `cublasLtMatmulStages_t`. An unknown one gives 1, which makes
/// every uneven split count as defective.
fn stage_size(id: u32) -> usize {
    match id {
        26 | 28 | 31 | 32 => 8,
        1..=6 | 27 | 33 => 16,
        7..=12 | 25 | 34 => 32,
        13..=18 | 35 => 64,
        19..=24 | 36 => 128,
        37 => 256,
        38 => 768,
        _ => 1,
    }
}
