//! The routes on which a kernel of ours finishes what cuBLASLt or cuBLAS has multiplied.
//!
//! A product that must not be rounded yet is *staged*: it goes to scratch memory in the type that it
//! was summed in, with no factors. The kernel then does all the rest, and rounds once.

use cuda_driver::{Access, Enqueue, View};
use cuda_sys::cublas::{cublasComputeType_t as Compute, cudaDataType_t as DataType};

use super::epilogue::{Addition, Epilogue, Staged};
use super::parts::Parts;
use super::problem::{Addend, Bias, Problem, Summed};
use crate::element::{describe, one};
use crate::errata::Defect;
use crate::gemm::{Operands, Product};
use crate::handle::Handle;
use crate::split::cuts;
use crate::view::{Address, Grid};
use crate::{Plan, Result};

/// The most scratch memory that is kept for the next staged product on a stream.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// This many products of two `i8`s add up to at most 2^24, so `f32` holds their sum exactly.
const EXACT_DEPTH: usize = 1024;

impl Handle {
    /// Scratch memory for the output of a [staged](Problem::staged) problem.
    pub(super) fn stage(&mut self, queue: &impl Enqueue, staged: &Problem) -> Result<Staged> {
        let (layout, element) = (staged.d, staged.types.d);
        let bytes = layout.extent().unwrap_or(usize::MAX).saturating_mul(describe(element).1);
        let kept = self.staging[usize::from(queue.is_capture())].take();
        let buffer = match kept.filter(|buffer| buffer.len() >= bytes) {
            Some(buffer) => buffer,
            // SAFETY: the product writes each element before the epilogue reads it.
            None => unsafe { self.context().stream()?.alloc_uninit(bytes) }?,
        };
        Ok(Staged { buffer, layout, element })
    }

    /// Keeps the scratch memory for the next product. A graph holds on to its own in any case, so
    /// one of any size is kept for the next layer to share.
    pub(super) fn keep(&mut self, queue: &impl Enqueue, staged: Option<Staged>) {
        if let Some(Staged { buffer, .. }) = staged
            && (queue.is_capture() || buffer.len() <= MAX_KEPT_BYTES)
        {
            self.staging[usize::from(queue.is_capture())] = Some(buffer);
        }
    }

    /// The kernels that finish `problem` from a product of this type.
    pub(super) fn epilogue(&mut self, problem: &Problem, product: DataType) -> Result<Epilogue> {
        let second = match problem.bias {
            Bias::Gradient(Summed::A | Summed::B, _) => problem.types.a,
            Bias::Gradient(Summed::D, _) => product,
            _ => problem.types.bias(),
        };
        let types = [problem.types.d, second, product];
        Epilogue::find(&mut self.epilogues, self.resources.context(), types)
    }

    /// Queues what is left of `problem` once its product is in `d`, or is `staged`. `parts` have
    /// passed the check of a plan for it.
    #[inline(never)]
    pub(super) fn finish(
        &mut self,
        queue: &impl Enqueue,
        problem: &Problem,
        addition: Addition,
        mut staged: Option<&mut Staged>,
        parts: &mut Parts<'_>,
    ) -> Result<()> {
        let product = staged.as_ref().map_or(problem.types.d, |staged| staged.element);
        let epilogue = self.epilogue(problem, product)?;
        // SAFETY: these are the operands of `problem`.
        unsafe {
            if !problem.d.is_empty() && (addition != Addition::None || !problem.only_sums()) {
                epilogue.run(queue, problem, addition, staged.as_deref_mut(), parts)?;
            }
            match problem.bias {
                Bias::Gradient(which, 1..) => {
                    epilogue.sum(queue, problem, which, staged.as_deref(), parts)
                }
                _ => Ok(()),
            }
        }
    }

    /// Multiplies with cuBLAS, and does the rest with our own kernel. `parts` have passed the
    /// plan's check, and are not FP8 unless the output is empty.
    #[cold]
    pub(super) fn matmul_by_gemm(
        &mut self,
        queue: &impl Enqueue,
        plan: &Plan,
        mut parts: Parts<'_>,
    ) -> Result<()> {
        let (mut pointers, [alpha, beta]) = (parts.pointers, parts.scalars);
        let problem = plan.problem.with_depth();
        if problem.d.is_empty() {
            // A bias gradient may have elements even so.
            return match problem.bias {
                Bias::Gradient(..) => {
                    self.finish(queue, &plan.problem, Addition::None, None, &mut parts)
                }
                _ => Ok(()),
            };
        }
        // A GEMM can add only what its output holds, so it gets a beta of zero for any other `c`.
        let has_c = matches!(problem.addend, Addend::Separate(_));
        let (scalars, mut zero) = ([alpha, if has_c { 0 } else { beta }], None);
        let [a, b] = inputs(&problem, &parts);
        let mut product = Product {
            operands: Operands::arrange(a, b, Grid::plain(pointers.d, problem.d)),
            scalars: pointers.factors_or(&scalars),
            scalars_on_device: problem.has_device_factors,
            types: [problem.types.a, problem.types.d],
            precision: plan.precision,
        };
        let piece = product.operands.largest_piece(self.errata, product.types, 1);
        // Our kernel has no complex form.
        let is_real = !matches!(problem.types.d, DataType::CUDA_C_32F | DataType::CUDA_C_64F);
        if problem.must_not_round_first()
            || (has_c && describe(problem.types.d).1 == 2)
            || (is_real && product.obstacle(self.errata, piece).is_some())
        {
            return self.matmul_by_staged_gemm(queue, plan, parts);
        }

        let is_partial = has_c || problem.has_epilogue();
        if is_partial {
            self.epilogue(&problem, problem.types.d)?;
        }
        let [alpha, mut beta] = match parts.factors {
            Some(factors) => factors.map(|factor| factor.read_access()),
            None => [Access::none(), Access::none()],
        };
        if has_c && problem.has_device_factors {
            let zero = zero.insert(self.context().stream()?.alloc_zeroed::<u64>(1)?);
            (pointers.factors[1], beta) = (Address(zero.as_raw()), zero.read_access());
            product.scalars = pointers.factors_or(&scalars);
        }
        let ([a, b], compute) =
            (read_inputs(plan, parts.inputs), problem.types.compute(plan.precision.tf32));
        // SAFETY: the operands are as planned, and are declared.
        unsafe {
            self.multiply_mixed(
                queue,
                product,
                compute,
                [a, b, parts.d.write_access(), alpha, beta],
            )
        }?;
        if is_partial {
            let addition = if has_c { Addition::Given } else { Addition::None };
            self.finish(queue, &plan.problem, addition, None, &mut parts)?;
        }
        Ok(())
    }

    /// As [`matmul_by_gemm`](Self::matmul_by_gemm), for a real output that is not empty.
    fn matmul_by_staged_gemm(
        &mut self,
        queue: &impl Enqueue,
        plan: &Plan,
        mut parts: Parts<'_>,
    ) -> Result<()> {
        let mut problem = plan.problem.with_depth().staged();
        let (k, mut compute) = (problem.a.columns(), problem.types.compute(plan.precision.tf32));
        let mut depth = k;
        // The defect is in the kernels that sum in i32. Those that sum i8 in f32 are exact for a
        // short k, and our kernel adds up their results as integers.
        if problem.is_integer() && self.errata.has(Defect::IntegerResult) {
            (problem.types.d, compute) = (DataType::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F);
            depth = EXACT_DEPTH;
        }
        let (types, [a, b]) = ([problem.types.a, problem.types.d], inputs(&problem, &parts));
        self.epilogue(&plan.problem, types[1])?;
        let mut staged = self.stage(queue, &problem)?;
        let (size, scalars) = (describe(types[0]).1, [one(types[1]), 0]);
        for terms in cuts(k, depth) {
            let addition = if terms.start == 0 { Addition::Given } else { Addition::Output };
            let a = a.part(a.layout.block(.., terms.clone())?, size);
            let b = b.part(b.layout.block(terms, ..)?, size);
            let product = Product {
                operands: Operands::arrange(a, b, Grid::plain(staged.address(), staged.layout)),
                scalars: scalars.each_ref().map(|bits| std::ptr::from_ref(bits).cast()),
                scalars_on_device: false,
                types,
                precision: plan.precision,
            };
            let [a, b] = read_inputs(plan, parts.inputs);
            let accesses = [a, b, staged.buffer.write_access(), Access::none(), Access::none()];
            // SAFETY: the inputs lie within those planned, the output fits its buffer, and all are
            // declared.
            unsafe { self.multiply_mixed(queue, product, compute, accesses) }?;
            self.finish(queue, &plan.problem, addition, Some(&mut staged), &mut parts)?;
        }
        self.keep(queue, Some(staged));
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`multiply`](Self::multiply), and `compute` suits the types and the scalars.
    unsafe fn multiply_mixed(
        &mut self,
        queue: &impl Enqueue,
        product: Product,
        compute: Compute,
        accesses: [Access<'_>; 5],
    ) -> Result<()> {
        self.set_reductions(product.precision)?;
        // SAFETY: promised by the caller, and a plan implies cuBLAS 11.
        unsafe {
            self.multiply(queue, product, accesses, |product, api, handle| {
                product.run_mixed(api, handle, product.types, compute)
            })
        }
    }
}

/// `a` and `b`.
fn inputs(problem: &Problem, parts: &Parts<'_>) -> [Grid; 2] {
    let [a, b] = problem.conjugates;
    [(parts.pointers.a, problem.a, a), (parts.pointers.b, problem.b, b)]
        .map(|(address, layout, is_conjugated)| Grid { address, layout, is_conjugated })
}

fn read_inputs<'a>(plan: &'a Plan, inputs: [View<'a, u8>; 2]) -> [Access<'a>; 2] {
    match &plan.zeros {
        Some(zeros) => [zeros.read_access(), Access::none()],
        None => inputs.map(|input| input.read_access()),
    }
}
