//! Choosing an algorithm once, and running it many times.

use std::fmt;

use cuda_driver::{Buffer, Context, Enqueue};
use cuda_sys::cublas::cudaDataType_t as DataType;

use super::algorithm::{Algorithm, MAX_CANDIDATES, usable};
use super::kernel::Kernel;
use super::problem::{Alignments, Pointers, Problem, is_fp8, least};
use super::rules::check_fp8_run;
use crate::element::describe;
use crate::errata::{Defect, Errata};
use crate::error::{invalid, unsupported};
use crate::gemm::{allocate_zeros, check_integer_inputs, needs_cublas_11};
use crate::handle::Handle;
use crate::precision::Precision;
use crate::view::{Address, Grid};
use crate::{Blas, Element, Error, ErrorKind, Matmul, MatmulInput, Result};

/// The descriptors and the algorithm for one form of [`Matmul`], made by [`Blas::plan`].
///
/// It runs every `Matmul` with the same types, layouts and options, on any `Blas` of its context,
/// so the layers of a model can share one. Buffers, `alpha` and `beta` may differ from run to run.
/// It may be dropped while its work is queued or in a graph.
///
/// The algorithm comes from [`cublasLtMatmulAlgoGetHeuristic`](https://docs.nvidia.com/cuda/cublas/index.html#cublasltmatmulalgogetheuristic).
///
/// ```
/// use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Matmul};
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let (stream, mut blas) = (ctx.stream()?, Blas::new(&ctx)?);
/// let a = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0])?;
/// let mut d = stream.alloc_zeroed::<f32>(4)?;
/// let (a, mut sum) = (a.matrix(2, 2)?, d.matrix_mut(2, 2)?);
///
/// let example = Matmul::new(a, a, sum.view_mut()).accumulate(1.0);
/// let mut plan = blas.plan(&example)?;
/// blas.autotune(&stream, &mut plan, &example)?;
/// for alpha in [1.0, 9.0] {
///     let step = Matmul::new(a, a, sum.view_mut()).alpha(alpha).accumulate(1.0);
///     blas.matmul_with(&stream, &mut plan, step)?;
/// }
/// assert_eq!(stream.download(&d)?, [70.0, 100.0, 150.0, 220.0]);
/// # Ok::<(), cuda_blas::Error>(())
/// ```
#[doc(alias = "cublasLtMatmulDesc_t", alias = "cublasLtMatmulAlgo_t")]
pub struct Plan {
    pub(super) problem: Problem,
    /// What the algorithm relies on. A run is accepted if it has the least of these throughout.
    pub(super) alignments: Alignments,
    pub(super) algorithm: Algorithm,
    /// `None` if the output is empty, or if the product goes to cuBLAS's GEMM.
    pub(super) kernel: Option<Kernel>,
    /// Stands in for both inputs when k is 0, since the epilogue must still run.
    pub(super) zeros: Option<Buffer<u8>>,
    pub(super) precision: Precision,
    context: Context,
}

impl Blas {
    /// Checks `matmul`, and asks cuBLASLt for the best algorithm that fits this workspace.
    ///
    /// Nothing is run, so it may be called during a capture. Later runs need operands as aligned
    /// as the least aligned of these, up to 16 bytes.
    ///
    /// Where cuBLASLt refuses the product or has a known defect, the plan takes another route:
    /// cuBLAS's GEMM, or a second kernel for the bias and the activation. If there is none, the
    /// error names the rule or the defect.
    #[doc(alias = "cublasLtMatmulAlgoGetHeuristic")]
    pub fn plan<A: MatmulInput<B, D>, B: Element, D: Element>(
        &self,
        matmul: &Matmul<'_, A, B, D>,
    ) -> Result<Plan> {
        Plan::new(&self.handle, matmul.problem(), matmul.pointers()?)
    }

    /// Queues `matmul`, as a rule as one cuBLASLt call. It has the form that `plan` was made for.
    #[inline]
    pub fn matmul_with<A: MatmulInput<B, D>, B: Element, D: Element>(
        &mut self,
        queue: &impl Enqueue,
        plan: &mut Plan,
        matmul: Matmul<'_, A, B, D>,
    ) -> Result<()> {
        self.handle.matmul(queue, plan, matmul)
    }
}

impl Plan {
    #[inline]
    pub(super) fn new(handle: &Handle, problem: Problem, pointers: Pointers) -> Result<Self> {
        Self::aligned(handle, problem, pointers, handle.precision, u8::MAX)
    }

    /// A plan that relies on no more than `limit` bytes of alignment.
    #[inline]
    fn aligned(
        handle: &Handle,
        problem: Problem,
        mut pointers: Pointers,
        precision: Precision,
        limit: u8,
    ) -> Result<Self> {
        problem.check()?;
        let context = handle.context().clone();
        if handle.lt.is_null() {
            return Err(needs_cublas_11("a matmul plan"));
        }
        let mut plan = Self {
            problem,
            alignments: [1; 6],
            algorithm: Algorithm::default(),
            kernel: None,
            zeros: None,
            precision,
            context,
        };
        if problem.d.is_empty() {
            return Ok(plan);
        }
        if problem.a.columns() == 0 {
            plan.zeros =
                Some(allocate_zeros(&plan.context, problem.d, describe(problem.types.a).1)?);
            plan.substitute_zeros(&mut pointers);
        }
        plan.alignments = pointers.alignments().map(|alignment| alignment.min(limit));
        let (whole, errata) = (problem.with_depth(), handle.errata);
        let device = plan.context.device().compute_capability();
        if problem.is_integer() {
            let a = Grid::plain(pointers.a, whole.a);
            check_integer_inputs([a, Grid::plain(pointers.b, whole.b)])?;
        } else if problem.is_fp8() {
            whole.check_fp8(&pointers, errata.release, device)?;
            problem.check_scaling(errata.release, device)?;
            check_fp8_run(errata, &pointers, 0)?;
        }

        // The routes, best first: cuBLASLt does it all; cuBLASLt multiplies and our kernel does the
        // epilogue; or, with no `kernel`, cuBLAS multiplies and our kernel does the rest.
        let mut obstacle = whole.product_defect(errata);
        if obstacle.is_none() && whole.suits_lt() {
            obstacle = whole.epilogue_defect(errata);
            let can_fuse =
                !whole.trains() || whole.can_fuse_training(errata.release, plan.alignments);
            let can_part = whole.has_epilogue() && !is_fp8(whole.types.d);
            let product = if whole.must_not_round_first() { whole.staged() } else { whole.bare() };
            let parts =
                [(can_fuse && obstacle.is_none()).then_some(whole), can_part.then_some(product)];
            for part in parts.into_iter().flatten() {
                obstacle = plan.search(handle, &part, pointers)?;
                if plan.kernel.is_some() {
                    return Ok(plan);
                }
            }
        }
        let lacks_type = problem.types.a == DataType::CUDA_R_16BF && device.major() < 8;
        if problem.is_fp8() || lacks_type {
            let refused = errata.first([(Defect::VectorRefused, problem.d.is_vector())]);
            return Err(plan.has_no_route(errata, obstacle.or(refused)));
        }
        Ok(plan)
    }

    /// Adopts cuBLASLt's best algorithm for `part`. Returns any defect that rules them all out.
    #[inline]
    fn search(
        &mut self,
        handle: &Handle,
        part: &Problem,
        pointers: Pointers,
    ) -> Result<Option<Defect>> {
        handle.check_may_search()?;
        let found = self.context.with_current(|| {
            let mut kernel = Kernel::new(handle, part, self.precision)?;
            let mut search = |limit| kernel.search(handle, pointers, self.alignments, limit);
            let mut candidates = search(1)?;
            if candidates.iter().any(|(_, defect)| defect.is_some()) {
                candidates = search(MAX_CANDIDATES)?;
            }
            Ok::<_, Error>((kernel, candidates))
        })?;
        match found {
            Ok((kernel, candidates)) => match usable(&candidates).first() {
                Some(best) => (self.kernel, self.algorithm) = (Some(kernel), *best),
                None => return Ok(candidates.first().and_then(|candidate| candidate.1)),
            },
            // We have checked the arguments, so "invalid" means that this cuBLASLt is too old to
            // know a type or an option.
            Err(error)
                if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidArgument) =>
            {
                log::debug!("{error}");
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Whether cuBLASLt computes a [staged](Problem::staged) product.
    pub(super) fn is_staged(&self) -> bool {
        self.kernel.as_ref().is_some_and(|kernel| kernel.problem.types != self.problem.types)
    }

    /// The bytes of workspace that its algorithm uses.
    #[inline]
    pub fn workspace_size(&self) -> usize {
        self.algorithm.workspace_size
    }

    /// Checks that a run has the context, form and alignment that the plan was made for. If k is 0,
    /// it also points the inputs at the plan's zeros.
    #[inline(always)]
    pub(super) fn check(
        &mut self,
        handle: &Handle,
        problem: &Problem,
        pointers: &mut Pointers,
    ) -> Result<()> {
        if !problem.is_same(&self.problem) || *handle.context() != self.context {
            return Err(self.mismatch(handle.context(), *problem));
        }
        self.substitute_zeros(pointers);
        if !pointers.are_fully_aligned() {
            self.check_alignments(handle, *pointers)?;
            // The plan may be a new one, with zeros of its own.
            self.substitute_zeros(pointers);
        }
        Ok(())
    }

    /// If an operand is less aligned than it was, but no less than another one was, the plan takes
    /// an algorithm that relies on only the least alignment of them all.
    #[cold]
    #[inline]
    fn check_alignments(&mut self, handle: &Handle, pointers: Pointers) -> Result<()> {
        let (given, floor) = (pointers.alignments(), least(self.alignments));
        if given.iter().zip(&self.alignments).all(|(given, needed)| given >= needed) {
            return Ok(());
        }
        if least(given) < floor {
            return Err(invalid!(
                "the plan for {} was made from operands aligned to {floor} bytes, and one of these \
                 is aligned to only {}. Make the plan from these.",
                self.problem,
                least(given)
            ));
        }
        *self = Self::aligned(handle, self.problem, pointers, self.precision, floor)?;
        Ok(())
    }

    #[inline]
    fn substitute_zeros(&self, pointers: &mut Pointers) {
        if let Some(zeros) = &self.zeros {
            (pointers.a, pointers.b) = (Address(zeros.as_raw()), Address(zeros.as_raw()));
        }
    }

    #[cold]
    #[inline]
    fn mismatch(&self, context: &Context, problem: Problem) -> Error {
        if *context == self.context {
            return invalid!(
                "a plan for {} cannot run {problem}. Make a plan for each form.",
                self.problem
            );
        }
        let (here, there) = (context.device().ordinal(), self.context.device().ordinal());
        Error::new(
            ErrorKind::WrongContext,
            format_args!("a plan for device {there} was run on device {here}. Make one there."),
        )
    }

    #[cold]
    #[inline]
    pub(super) fn lacks_workspace(&self, size: usize) -> Error {
        invalid!(
            "the plan needs {} bytes of workspace, and this Blas has {size}. Make the plan again, \
             or call Blas::set_workspace_size.",
            self.workspace_size()
        )
    }

    #[cold]
    #[inline]
    fn has_no_route(&self, errata: Errata, obstacle: Option<Defect>) -> Error {
        let advice = match obstacle {
            Some(defect) => errata.describe(defect),
            None if self.problem.is_fp8() => self.problem.fp8_advice(),
            None => String::from("bf16 needs compute capability 8.0."),
        };
        unsupported!(
            "cuBLASLt {} cannot run {}, aligned to {} bytes, at compute capability {}. {advice}",
            errata.release,
            self.problem,
            least(self.alignments),
            self.context.device().compute_capability()
        )
    }
}

impl fmt::Debug for Plan {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("form", &format_args!("{}", self.problem))
            .field("alignments", &self.alignments)
            .field("workspace_size", &self.workspace_size())
            .finish()
    }
}
