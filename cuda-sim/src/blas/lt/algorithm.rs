//! The algorithms, and the heuristic that offers them.

#![allow(clippy::too_many_arguments, reason = "the C signatures")]
#![allow(clippy::inconsistent_digit_grouping, reason = "the groups are those of a version")]

use std::ffi::{c_int, c_void};

use cuda_sys::cublas::{cublasComputeType_t, cublasStatus_t, cudaDataType};
use cuda_sys::cublaslt::{
    cublasLtMatmulAlgo_t, cublasLtMatmulAlgoConfigAttributes_t as Config,
    cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreferenceAttributes_t as Preference,
    cublasLtMatmulSearch_t as Search, cublasLtMatmulStages_t as Stages,
    cublasLtReductionScheme_t as Reduction,
};

use super::problem::Problem;
use super::{check_handle, descriptor};
use crate::driver::{Id, State};
use crate::engine::work::Action;
use crate::ffi::argument::Out;
use crate::ffi::outcome::{INVALID_VALUE, Outcome, Stop};

/// All give the same result, defects aside. They differ in what they demand, so that a careless
/// caller is caught.
pub(super) struct Algorithm {
    pub(super) workspace: usize,
    pub(super) alignment: u64,
    is_68: bool,
    /// The parts that k is cut into.
    pub(super) splits: u32,
    reduction: Reduction,
}

const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::split(1 << 20, 16, Reduction::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
    Algorithm::whole(16),
    Algorithm::split(16 << 20, 8, Reduction::CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE),
    Algorithm::split(4 << 10, 1, Reduction::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
    Algorithm::whole(1),
    Algorithm { is_68: true, ..Algorithm::whole(1) },
];
/// Marks a `cublasLtMatmulAlgo_t` as one of ours. The next word is its index.
const SIGNATURE: u64 = u64::from_le_bytes(*b"cuda-sim");

impl Algorithm {
    /// What a matmul that names none runs.
    pub(super) const DEFAULT: &Self = &ALGORITHMS[4];

    const fn split(workspace: usize, alignment: u64, reduction: Reduction) -> Self {
        Self { workspace, alignment, is_68: false, splits: 4, reduction }
    }

    const fn whole(alignment: u64) -> Self {
        let reduction = Reduction::CUBLASLT_REDUCTION_SCHEME_NONE;
        Self { workspace: 0, alignment, is_68: false, splits: 1, reduction }
    }

    pub(super) fn find(state: &State, given: &cublasLtMatmulAlgo_t) -> Outcome<&'static Self> {
        let found = ALGORITHMS.get(given.data[1] as usize).filter(|_| given.data[0] == SIGNATURE);
        state.rule(found.is_some(), "the algorithm came from the heuristic")?;
        found.ok_or(INVALID_VALUE)
    }

    /// The first two stand for a version's newest kernels, which are number 66 from cuBLAS 12.6 on
    /// Hopper and on Blackwell's data center devices.
    pub(super) fn id(&self, state: &State) -> u32 {
        match self.is_68 {
            true => 68,
            false if state.has_algorithm_66() && self.is_newest() => 66,
            false => 0,
        }
    }

    fn is_newest(&self) -> bool {
        self.alignment == 16
    }

    /// `addresses` are those of A, B, C and D, or just their alignments.
    pub(super) fn accepts(&self, problem: &Problem, addresses: [u64; 4]) -> bool {
        let alignment = self.alignment.max(problem.alignment);
        let bias = problem.bias.map_or(0, |(bias, _)| bias.address);
        problem.layouts.iter().all(|layout| layout.keeps_alignment(alignment))
            && addresses.iter().chain([&bias]).all(|address| address.is_multiple_of(alignment))
    }
}

pub(crate) unsafe fn algorithm_attribute(
    state: &mut State,
    algorithm: Option<&cublasLtMatmulAlgo_t>,
    which: Config,
    value: *mut c_void,
    len: usize,
    written: Out<usize>,
) -> Outcome {
    let algorithm = Algorithm::find(state, algorithm.ok_or(INVALID_VALUE)?)?;
    let answer = match which {
        Config::CUBLASLT_ALGO_CONFIG_ID => algorithm.id(state),
        Config::CUBLASLT_ALGO_CONFIG_SPLITK_NUM => algorithm.splits,
        Config::CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME => algorithm.reduction.0,
        Config::CUBLASLT_ALGO_CONFIG_STAGES_ID => Stages::CUBLASLT_MATMUL_STAGES_64xAUTO.0,
        _ => return Err(state.unimplemented(format_args!("attribute {} of an algorithm", which.0))),
    };
    if len == 0 {
        return written.set(size_of::<u32>());
    }
    state.rule(
        len == size_of::<u32>() && !value.is_null(),
        "the size given is the attribute's own",
    )?;
    // SAFETY: the caller gave the size of its buffer.
    unsafe { value.cast::<u32>().write_unaligned(answer) };
    written.set_optional(len);
    Ok(())
}

fn raw(index: u64) -> cublasLtMatmulAlgo_t {
    let mut algorithm = cublasLtMatmulAlgo_t::default();
    algorithm.data[..2].copy_from_slice(&[SIGNATURE, index]);
    algorithm
}

#[rustfmt::skip]
pub(crate) unsafe fn ids(
    state: &mut State, handle: Id, _compute: cublasComputeType_t, _scale: cudaDataType, _a: cudaDataType,
    _b: cudaDataType, _c: cudaDataType, _d: cudaDataType, wanted: c_int, ids: *mut c_int, count: Out<c_int>,
) -> Outcome {
    check_handle(state, handle)?;
    state.rule(wanted > 0 && !ids.is_null(), "there is room for an id")?;
    let mut all: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.id(state) as c_int).collect();
    all.dedup();
    all.truncate(wanted as usize);
    // SAFETY: the caller's array has `wanted` entries.
    unsafe { ids.copy_from_nonoverlapping(all.as_ptr(), all.len()) };
    count.set(all.len() as c_int)
}

#[rustfmt::skip]
pub(crate) fn init(
    state: &mut State, handle: Id, _compute: cublasComputeType_t, _scale: cudaDataType, _a: cudaDataType,
    _b: cudaDataType, _c: cudaDataType, _d: cudaDataType, id: c_int, out: Out<cublasLtMatmulAlgo_t>,
) -> Outcome {
    check_handle(state, handle)?;
    let index = ALGORITHMS.iter().position(|algorithm| algorithm.id(state) as c_int == id);
    state.limit(index.is_some(), "the id is one that cublasLtMatmulAlgoGetIds gives")?;
    out.set(raw(index.unwrap_or(0) as u64))
}

/// Defect 6288786 is what using the legacy stream does to the capture of a blocking one.
fn use_legacy_stream(state: &mut State) -> Outcome {
    let legacy = state.stream(0)?;
    let used = state.enqueue(legacy, state.work(Action::run(|_| Ok(()))));
    used.map(drop).map_err(|_| Stop::Status(cublasStatus_t::CUBLAS_STATUS_INTERNAL_ERROR.0))
}

#[rustfmt::skip]
pub(crate) unsafe fn heuristic(
    state: &mut State, handle: Id, matmul: Id, a: Id, b: Id, c: Id, d: Id, preference: Id, wanted: c_int,
    results: *mut cublasLtMatmulHeuristicResult_t, count: Out<c_int>,
) -> Outcome {
    check_handle(state, handle)?;
    state.rule(wanted > 0 && !results.is_null(), "there is room for a result")?;
    count.set(0)?;
    if state.cublas_in(13_05_01..13_06_01) {
        use_legacy_stream(state)?;
    }
    let problem = Problem::new(state, matmul, [a, b, c, d])?;
    let preference = descriptor::find::<Preference>(state, preference)?;
    let alignments = [
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    ];
    // In these versions the newest kernels take only host scalars, and a default preference asks
    // for kernels that take device scalars too.
    let may_be_on_device = preference.get(descriptor::POINTER_MODES) > 1;
    let hides_newest = may_be_on_device && ((11, 6)..(12, 0)).contains(&state.config.cublas());
    let is_limited = preference.get(Preference::CUBLASLT_MATMUL_PREF_SEARCH_MODE) == Search::CUBLASLT_SEARCH_LIMITED_BY_ALGO_ID.0.into();
    // SAFETY: for a limited search, the caller has put an algorithm in the first result.
    let only = is_limited.then(|| Algorithm::find(state, unsafe { &(*results).algo })).transpose()?;
    let picks_68 = state.picks_algorithm_68(problem.layouts[0].as_input());
    let allowed = |(_, algorithm): &(u64, &Algorithm)| {
        let reductions = preference.get(Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) as u32;
        algorithm.workspace as u64 <= preference.get(Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
            && only.is_none_or(|only| only.id(state) == algorithm.id(state))
            && (picks_68 || !algorithm.is_68)
            && !(hides_newest && algorithm.is_newest())
            && algorithm.reduction.0 & !reductions == 0
            && algorithm.accepts(&problem, alignments.map(|attribute| preference.get(attribute)))
    };
    let mut found: Vec<_> = (0..).zip(&ALGORITHMS).filter(allowed).collect();
    found.sort_by_key(|(_, algorithm)| !algorithm.is_68);
    // On Blackwell, algorithm 66 crowds out the rest wherever it fits.
    if state.config.sm() >= 100 && found.iter().any(|(_, algorithm)| algorithm.id(state) == 66) {
        found.retain(|(_, algorithm)| algorithm.id(state) != 0);
    }
    found.truncate(wanted as usize);
    state.limit(!found.is_empty(), "operands are aligned to 16 bytes for FP8, and to 4 for i8")?;
    for (slot, &(index, algorithm)) in found.iter().enumerate() {
        let result = cublasLtMatmulHeuristicResult_t { algo: raw(index), workspaceSize: algorithm.workspace, ..Default::default() };
        // SAFETY: the caller's array has `wanted` entries.
        unsafe { results.add(slot).write(result) };
    }
    count.set(found.len() as c_int)
}
