//! Running a plan: as one cuBLASLt call where that is possible, and otherwise with a second kernel.

use cuda_driver::{Access, Enqueue};

use super::epilogue::Addition;
use super::kernel::{Call, Kernel};
use super::parts::Parts;
use super::problem::{Addend, Bias};
use super::rules::check_fp8_run;
use crate::gemm::read_zeros;
use crate::handle::Handle;
use crate::view::Address;
use crate::{Element, Error, Matmul, MatmulInput, Plan, Result};

impl Handle {
    #[inline(always)]
    pub(super) fn matmul<A: MatmulInput<B, D>, B: Element, D: Element>(
        &mut self,
        queue: &impl Enqueue,
        plan: &mut Plan,
        mut matmul: Matmul<'_, A, B, D>,
    ) -> Result<()> {
        self.check_queue(queue)?;
        let (form, mut pointers) = (matmul.problem(), matmul.pointers()?);
        plan.check(self, &form, &mut pointers)?;
        if plan.algorithm.workspace_size > self.workspace.1 {
            return Err(plan.lacks_workspace(self.workspace.1));
        }
        // The usual run is one call on few operands. The tests go to `form` and not to the plan's
        // equal one, since the compiler often knows much of it.
        let is_usual =
            !(form.is_fp8() || form.is_integer() || form.trains() || form.has_device_factors)
                && plan.zeros.is_none();
        let is_whole =
            |kernel: &&mut Kernel| is_usual && (!form.has_epilogue() || kernel.has_epilogue);
        let Some(kernel) = plan.kernel.as_mut().filter(is_whole) else {
            return self.unusual_matmul(queue, plan, matmul.into_parts(pointers));
        };
        let scalars = [matmul.alpha, matmul.beta];
        let call = kernel.prepare(self, &plan.algorithm, &scalars, &pointers)?;
        let accesses = matmul.usual_accesses(self.resources.write_access());
        // SAFETY: the operands are as planned, and they and the workspace are declared.
        let result = unsafe {
            // Even an entry that declares nothing takes time.
            match accesses {
                [first, a, b, d, ..]
                    if form.bias == Bias::None && !matches!(form.addend, Addend::Separate(_)) =>
                {
                    submit(queue, [first, a, b, d], &call)
                }
                all => submit(queue, all, &call),
            }
        }?;
        match result {
            Ok(()) => Ok(()),
            Err(error) => self.recover(queue, plan, error, matmul.into_parts(pointers)),
        }
    }

    /// `parts` have passed the plan's check.
    #[cold]
    #[inline(never)]
    pub(super) fn unusual_matmul(
        &mut self,
        queue: &impl Enqueue,
        plan: &mut Plan,
        mut parts: Parts<'_>,
    ) -> Result<()> {
        if let Some(zeros) = &plan.zeros {
            // The caller's alpha may be infinite, which would turn the zeros into NaN.
            parts.scalars[0] = 0;
            if plan.problem.has_device_factors {
                parts.pointers.factors[0] = Address(zeros.as_raw());
            }
        }
        let (is_staged, problem) = (plan.is_staged(), &plan.problem);
        let (mut pointers, mut scalars) = (parts.pointers, parts.scalars);
        // cuBLASLt takes no integer scalars but 0 and 1.
        let suits_lt = !problem.is_integer() || scalars.iter().all(|&bits| bits <= 1);
        let Some(kernel) = plan.kernel.as_mut().filter(|_| suits_lt) else {
            return self.matmul_by_gemm(queue, plan, parts);
        };
        if problem.is_fp8() {
            check_fp8_run(self.errata, &pointers, scalars[1])?;
        }
        // Loaded first, so that a failure to load it leaves the output as it was.
        let is_partial = problem.has_epilogue() && !kernel.has_epilogue;
        if is_partial {
            self.epilogue(problem, kernel.problem.types.d)?;
        }
        let mut staged = is_staged.then(|| self.stage(queue, &kernel.problem)).transpose()?;
        if let Some(staged) = &staged {
            (pointers, scalars) = pointers.staged(problem.types, staged.address());
        }
        self.await_factors(queue, kernel.problem.has_device_factors)?;
        let call = kernel.prepare(self, &plan.algorithm, &scalars, &pointers)?;
        let scratch = staged.as_mut().map_or(Access::none(), |it| it.buffer.write_access());
        let accesses =
            parts.accesses([self.resources.write_access(), read_zeros(&plan.zeros), scratch]);
        // SAFETY: the operands are as planned, a staged product fits its buffer, and they and the
        // workspace are declared.
        if let Err(error) = unsafe { queue.submit(&accesses, |stream| call.run(stream)) }? {
            return self.recover(queue, plan, error, parts);
        }
        if is_partial {
            let addition = if is_staged { Addition::Given } else { Addition::None };
            self.finish(queue, problem, addition, staged.as_mut(), &mut parts)?;
        }
        self.keep(queue, staged);
        Ok(())
    }

    /// After cuBLASLt has failed with `error`, tries cuBLAS if that can help.
    #[cold]
    fn recover(
        &mut self,
        queue: &impl Enqueue,
        plan: &Plan,
        error: Error,
        parts: Parts<'_>,
    ) -> Result<()> {
        match error.is_refusal() && !plan.problem.is_fp8() {
            true => self.matmul_by_gemm(queue, plan, parts),
            false => Err(self.errata.explain(error, plan.problem.d)),
        }
    }
}

/// A function for each number of accesses, so that the loops over them unroll.
///
/// # Safety
///
/// As for [`Call::run`], and `accesses` declare all that it touches.
#[inline]
unsafe fn submit<const N: usize>(
    queue: &impl Enqueue,
    accesses: [Access<'_>; N],
    call: &Call<'_>,
) -> Result<Result<()>> {
    // SAFETY: promised by the caller.
    Ok(unsafe { queue.submit(&accesses, |stream| call.run(stream)) }?)
}
