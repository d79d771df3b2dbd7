//! Many products in one call, which finds their matrices through arrays of addresses.

use std::ffi::c_int;

use cuda_driver::Result;
use cuda_sys::cublas::{
    Api, cublasComputeType_t as Compute, cublasGemmAlgo_t, cublasHandle_t,
    cublasOperation_t as Operation, cudaDataType_t as DataType,
};

use super::operands::Operands;
use crate::ffi::call;
use crate::types::Element;
use crate::view::{Address, Factor};

/// Runs of products that differ only in their addresses. Each array has an entry for each run.
#[derive(Default)]
pub(crate) struct Groups {
    operations: [Vec<Operation>; 2],
    /// m, n, k, and the three leading dimensions.
    sizes: [Vec<c_int>; 6],
    counts: Vec<c_int>,
}

impl Groups {
    /// Every size fits a `c_int`.
    pub(crate) fn new(products: &[Operands]) -> Self {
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

    pub(crate) fn len(&self) -> usize {
        self.counts.len()
    }

    /// # Safety
    ///
    /// The handle is set up. `a`, `b` and `c` are arrays of the products' addresses, the types go
    /// together, and the factors are on the host unless there is one group.
    #[rustfmt::skip]
    pub(crate) unsafe fn run<F: Element>(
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
