//! Many products in one call, each with matrices and a shape of its own.

use std::ffi::c_int;

use cuda_driver::{Access, Enqueue};
use cuda_sys::cublas::{
    Api, cublasComputeType_t as Compute, cublasGemmAlgo_t, cublasHandle_t,
    cublasOperation_t as Operation, cudaDataType_t as DataType,
};

use crate::element::{compute_type, describe, is_complex};
use crate::errata::{Defect, Release};
use crate::error::call;
use crate::gemm::{Operands, check_integer_inputs, check_product};
use crate::routines::is_wide;
use crate::scalar::Factor;
use crate::view::Address;
use crate::{Blas, Element, GemmInput, Matrix, MatrixMut, Result, Scalar};

/// The most products that one call takes, which bounds the memory for their addresses.
const CALL_LIMIT: usize = 1024;

type Member<'a, 'b, 'c, I, O> = (Matrix<'a, I>, Matrix<'b, I>, MatrixMut<'c, O>);

impl Blas {
    /// `c = alpha * a * b + beta * c` for each `(a, b, c)`, as in a mixture of experts.
    ///
    /// Products of one shape and layout are one `cublasGemmBatchedEx`. Others are one
    /// `cublasGemmGroupedBatchedEx`, if cuBLAS is 12.5 or later, the inputs and outputs have one
    /// real type, the factors are on the host, and this is no capture. Otherwise each is a
    /// [`gemm`](Self::gemm), as is one that is a batch, has a conjugated input, could meet a defect
    /// of cuBLAS, or is in 16 bits or TF32 and is not aligned to 16 bytes.
    ///
    /// ```
    /// use cuda_blas::{AsMatrix, AsMatrixMut, Blas};
    ///
    /// let ctx = cuda_driver::Context::new(0)?;
    /// let (stream, mut blas) = (ctx.stream()?, Blas::new(&ctx)?);
    /// let (tokens, experts) = (stream.upload(&[1.0_f32, 2.0, 3.0])?, stream.upload(&[10.0, -1.0])?);
    /// let mut y = stream.alloc_zeroed::<f32>(3)?;
    /// let (x, w) = (tokens.matrix(3, 1)?, experts.matrix(2, 1)?);
    /// let (first, second) = y.matrix_mut(3, 1)?.split_at_row(2)?;
    /// let routed = [
    ///     (x.slice(..2, ..)?, w.slice(..1, ..)?, first),
    ///     (x.slice(2.., ..)?, w.slice(1.., ..)?, second),
    /// ];
    /// blas.gemm_grouped(&stream, 1.0, 0.0, routed)?;
    /// assert_eq!(stream.download(&y)?, [10.0, 20.0, -3.0]);
    /// # Ok::<(), cuda_blas::Error>(())
    /// ```
    #[doc(alias = "cublasGemmBatchedEx", alias = "cublasGemmGroupedBatchedEx")]
    pub fn gemm_grouped<'a, 'b, 'c, I: GemmInput<O>, O: Element, S: Scalar<I::Scalar>>(
        &mut self,
        queue: &impl Enqueue,
        alpha: S,
        beta: S,
        products: impl IntoIterator<Item = (Matrix<'a, I>, Matrix<'b, I>, MatrixMut<'c, O>)>,
    ) -> Result<()> {
        let factors = [alpha.cublas_factor()?, beta.cublas_factor()?];
        let compute = compute_type(I::CUDA_DATA_TYPE, self.handle.precision.tf32);
        let (mut together, mut apart) = (Vec::new(), Vec::new());
        for (a, b, c) in products {
            check_product("gemm_grouped", a.layout(), b.layout(), c.layout())?;
            let operands = Operands::arrange(a.grid, b.grid, c.grid);
            if c.layout().is_empty() {
                continue;
            }
            if I::CUDA_DATA_TYPE == DataType::CUDA_R_8I && operands.k() > 0 {
                check_integer_inputs([operands.a, operands.b])?;
            }
            let can_join =
                self.can_join(&operands, [I::CUDA_DATA_TYPE, O::CUDA_DATA_TYPE], compute);
            if can_join { &mut together } else { &mut apart }.push((a, b, c));
        }
        let one_by_one = |blas: &mut Self, members: &mut [Member<'_, '_, '_, I, O>]| {
            members
                .iter_mut()
                .try_for_each(|(a, b, c)| blas.gemm(queue, alpha, *a, *b, beta, c.view_mut()))
        };
        for members in together.chunks_mut(CALL_LIMIT) {
            if members.len() == 1 || !self.multiply_together(queue, &factors, compute, members)? {
                one_by_one(self, members)?;
            }
        }
        one_by_one(self, &mut apart)
    }

    /// Whether a product may be passed by its addresses, which cuBLAS cannot check. The types are
    /// the inputs' and the output's.
    fn can_join(&self, operands: &Operands, types: [DataType; 2], compute: Compute) -> bool {
        let Operands { a, b, c } = *operands;
        let uses_tensor_cores =
            describe(types[0]).1 == 2 || compute == Compute::CUBLAS_COMPUTE_32F_FAST_TF32;
        // The manual asks for less if k is odd, but the grouped kernels load 16 bytes at a time.
        let alignment = if uses_tensor_cores { 16 } else { 1 };
        self.handle.has_compute_types
            && operands.k() > 0
            && c.layout.count == 1
            && !(a.is_conjugated || b.is_conjugated)
            && !is_wide(operands.sizes())
            && (a.address.0 | b.address.0 | c.address.0).is_multiple_of(alignment)
            && operands.is_sound(self.handle.errata, types, CALL_LIMIT)
    }

    /// Gives `false`, having changed no output, if cuBLAS has no one call for these.
    fn multiply_together<I: GemmInput<O>, O: Element>(
        &mut self,
        queue: &impl Enqueue,
        factors @ [alpha, beta]: &[Factor<'_, I::Scalar>; 2],
        compute: Compute,
        members: &mut [Member<'_, '_, '_, I, O>],
    ) -> Result<bool> {
        let all: Vec<_> =
            members.iter().map(|(a, b, c)| Operands::arrange(a.grid, b.grid, c.grid)).collect();
        let groups = Groups::new(&all);
        let (errata, types) = (self.handle.errata, [I::CUDA_DATA_TYPE, O::CUDA_DATA_TYPE]);
        // The grouped call takes its shapes in arrays on the host, and NVIDIA does not say that a
        // graph keeps a copy of those.
        let has_grouped = errata.release >= Release(12, 5, 0)
            && !queue.is_capture()
            && !(errata.has(Defect::HopperGroups) || errata.has(Defect::BlackwellGroups))
            && self.handle.library.api().cublasGemmGroupedBatchedEx.is_present()
            && I::CUDA_DATA_TYPE == O::CUDA_DATA_TYPE
            && !is_complex::<I>()
            && !alpha.is_on_device();
        // The fewer the products, the more ways cuBLAS may split their k.
        let are_sound = all.iter().all(|product| product.is_sound(errata, types, all.len()));
        if !are_sound || (groups.len() > 1 && !has_grouped) {
            return Ok(false);
        }
        self.handle.check_queue(queue)?;
        self.handle.set_reductions(self.handle.precision)?;

        let arrays = [|x: &Operands| x.a, |x: &Operands| x.b, |x: &Operands| x.c];
        let listed =
            arrays.into_iter().flat_map(|matrix| all.iter().map(move |x| matrix(x).address.0));
        let listed: Vec<_> = listed.collect();
        let of_graph;
        let addresses = if queue.is_capture() {
            // If a graph wrote the kept buffer, a replay on another thread could come between a
            // later call's upload and its product, and give that product the graph's matrices.
            of_graph = self.context().stream()?.upload_staged(&listed)?;
            &of_graph
        } else {
            let kept = self.addresses.take().map_or_else(|| self.scratch(3 * CALL_LIMIT), Ok)?;
            let kept = self.addresses.insert(kept);
            queue.upload_staged_into(&listed, kept.slice_mut(..listed.len())?)?;
            kept
        };
        let arrays =
            [0, 1, 2].map(|index| Address(addresses.as_raw() + (index * all.len() * 8) as u64));

        self.handle.await_factors(queue, alpha.is_on_device())?;
        let mut accesses =
            vec![Access::none(), addresses.read_access(), alpha.access(), beta.access()];
        for (a, b, c) in members {
            accesses.extend([a.read_access(), b.read_access(), c.write_access()]);
        }
        // SAFETY: the arrays list these products, whose shapes agree and whose matrices are
        // declared. The outputs are mutable borrows, so no two overlap.
        let result = self.handle.context().clone().with_current(|| unsafe {
            self.handle.submit(queue, Some(alpha.is_on_device()), &mut accesses, |api, handle| {
                groups.run(api, handle, (types, compute), factors, arrays)
            })
        })?;
        match result {
            Err(error) if error.is_refusal() => Ok(false),
            result => result.map(|()| true),
        }
    }
}

/// Runs of products that differ only in their addresses. Each array has an entry for each run.
#[derive(Default)]
struct Groups {
    operations: [Vec<Operation>; 2],
    /// m, n, k, and the three leading dimensions.
    sizes: [Vec<c_int>; 6],
    counts: Vec<c_int>,
}

impl Groups {
    /// Every size fits a `c_int`.
    fn new(products: &[Operands]) -> Self {
        let form = |x: &Operands| ([x.a, x.b].map(|input| input.layout.operation()), x.sizes());
        let mut groups = Self::default();
        for run in products.chunk_by(|one, next| form(one) == form(next)) {
            let (operations, sizes) = form(&run[0]);
            groups.operations.iter_mut().zip(operations).for_each(|(list, it)| list.push(it));
            groups.sizes.iter_mut().zip(sizes).for_each(|(list, it)| list.push(it as c_int));
            groups.counts.push(run.len() as c_int);
        }
        groups
    }

    fn len(&self) -> usize {
        self.counts.len()
    }

    /// # Safety
    ///
    /// The handle is set up. `a`, `b` and `c` are arrays of the products' addresses, the types go
    /// together, and the factors are on the host unless there is one group.
    #[rustfmt::skip]
    unsafe fn run<F: Element>(
        &self,
        api: &Api,
        handle: cublasHandle_t,
        ([input, output], compute): ([DataType; 2], Compute),
        factors: &[Factor<'_, F>; 2],
        [a, b, c]: [Address; 3],
    ) -> Result<()> {
        let Self { operations: [op_a, op_b], sizes: [m, n, k, lda, ldb, ldc], counts } = self;
        if let [count] = counts[..] {
            // SAFETY: promised by the caller.
            return unsafe {
                call!(api, cublasGemmBatchedEx(
                    handle, op_a[0], op_b[0], m[0], n[0], k[0], factors[0].pointer(),
                    a.pointer(), input, lda[0], b.pointer(), input, ldb[0], factors[1].pointer(),
                    c.pointer(), output, ldc[0], count, compute,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                ))
            };
        }
        let [alpha, beta] =
            factors.each_ref().map(|factor| vec![factor.on_host().unwrap_or(F::zeroed()); self.len()]);
        // SAFETY: promised by the caller, and each array on the host has an entry for each group.
        unsafe {
            call!(api, cublasGemmGroupedBatchedEx(
                handle, op_a.as_ptr(), op_b.as_ptr(), m.as_ptr(), n.as_ptr(), k.as_ptr(),
                alpha.as_ptr().cast(), a.pointer(), input, lda.as_ptr(),
                b.pointer(), input, ldb.as_ptr(), beta.as_ptr().cast(),
                c.pointer(), output, ldc.as_ptr(), self.len() as c_int, counts.as_ptr(), compute,
            ))
        }
    }
}
