//! The matrix product, in every precision, single or batched.

use std::ptr;

use cuda_driver::{Buffer, Result, Stream};
use cuda_sys::cublas::{cublasComputeType_t as Compute, cudaDataType_t as DataType};
use half::f16;

use super::blas::Blas;
use crate::ffi::Defect;
use crate::lt::Job;
use crate::product::{
    Operands, Product, ZEROS_DEPTH, allocate_zeros, check_integer_inputs, check_product,
    needs_cublas_11,
};
use crate::types::{Bits, Element, GemmInput, compute_type, describe};
use crate::view::{Address, Factor, Grid, Layout, Matrix, MatrixMut, Place, Scalar};

impl Blas {
    /// `c = alpha * a * b + beta * c`, for the types that [`GemmInput`] lists.
    ///
    /// If `c` is a batch, each input is a batch as long, or one matrix that serves them all. With
    /// a `beta` of zero `c` is not read, so a NaN in it does no harm.
    ///
    /// A product that could meet a known defect of this cuBLAS is cut up, or goes to cuBLASLt. If
    /// neither helps, the error names the defect.
    ///
    /// ```
    /// use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Layout};
    /// use half::bf16;
    ///
    /// let ctx = cuda_driver::Context::new(0)?;
    /// let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
    /// let rows = stream.upload(&[1.0, 2.0, 3.0, 4.0].map(bf16::from_f32))?;
    /// let column = stream.upload(&[10.0, 1.0].map(bf16::from_f32))?;
    /// let mut sums = stream.alloc_zeroed::<f32>(2)?;
    /// let a = rows.matrix_with(Layout::row_major(1, 2).batched(2, 2))?;
    /// let c = sums.matrix_mut_with(Layout::row_major(1, 1).batched(2, 1))?;
    /// blas.gemm(&stream, 1.0, a, column.matrix(2, 1)?, 0.0, c)?;
    /// assert_eq!(stream.download(&sums)?, [12.0, 34.0]);
    /// # Ok::<(), cuda_blas::Error>(())
    /// ```
    #[doc(alias = "cublasSgemm", alias = "cublasDgemm", alias = "cublasGemmEx")]
    #[doc(alias = "cublasSgemmStridedBatched", alias = "cublasGemmStridedBatchedEx")]
    pub fn gemm<I: GemmInput<O>, O: Element, S: Scalar<I::Scalar>>(
        &self,
        stream: &Stream,
        alpha: S,
        a: Matrix<'_, I>,
        b: Matrix<'_, I>,
        beta: S,
        mut c: MatrixMut<'_, O>,
    ) -> Result<()> {
        let output = c.layout();
        check_product("gemm", a.layout(), b.layout(), output)?;
        let (alpha, beta) = (alpha.cublas_factor()?, beta.cublas_factor()?);
        if output.is_empty() {
            return Ok(());
        }
        let (setup, types) = (self.setup(), [I::CUDA_DATA_TYPE, O::CUDA_DATA_TYPE]);
        if !setup.has_compute_types && size_of::<I>() < size_of::<f32>() {
            return Err(needs_cublas_11("a mixed-precision GEMM"));
        }
        let suits = |input: Grid| input.facing(output).has_operation() || input.layout.is_empty();
        let (mut a_copy, mut b_copy) = (None, None);
        let a = self.stored_as(stream, a, &mut a_copy, suits)?;
        let b = self.stored_as(stream, b, &mut b_copy, suits)?;
        let operands = Operands::arrange(a.grid, b.grid, c.grid);
        if types[0] == DataType::CUDA_R_8I && operands.k() > 0 {
            check_integer_inputs([operands.a, operands.b])?;
        }
        // A plan can see which algorithm it gets, and has room for the sums of a k that is cut up.
        let needs_plan = operands.kernel_defect(setup.errata, types[1]).is_some()
            || operands
                .largest_piece(setup.errata, types, 1)
                .is_some_and(|it| it.depth_defect.is_some());
        if needs_plan && setup.has_lt() {
            return self.run_job(stream, Job::of_gemm([alpha, beta], a, b, c));
        }

        let mut product = Product {
            operands,
            factors: [alpha.pointer(), beta.pointer()],
            place: alpha.place(),
            types,
            compute: compute_type(types[0], self.precision.tf32),
            precision: self.precision,
        };
        let sums_in_f16 = self.precision.f16_accumulation && types == [DataType::CUDA_R_16F; 2];
        let narrow = sums_in_f16.then(|| exact_in_f16(&alpha).zip(exact_in_f16(&beta))).flatten();
        if let Some((alpha, beta)) = &narrow {
            product.factors = [alpha, beta].map(|factor| ptr::from_ref(factor).cast());
            product.compute = Compute::CUBLAS_COMPUTE_16F;
        }
        let zeros =
            if operands.k() == 0 { self.replace_empty_inputs(stream, &mut product)? } else { None };
        let accesses = [
            zeros.as_ref().map_or(a.owner.read_access(), Buffer::read_access),
            b.owner.read_access(),
            c.owner.write_access(),
            alpha.access(),
            beta.access(),
        ];
        // SAFETY: the shapes agree, each operand lies in its buffer, and the types go together.
        unsafe { product.run(&mut self.lock(stream)?.handle, stream, &accesses) }
    }

    /// For a k of 0. cuBLAS checks the pointers and leading dimensions even of inputs that it does
    /// not read. Where it cannot take that k at all, it multiplies the zeros that this returns.
    fn replace_empty_inputs(
        &self,
        stream: &Stream,
        product: &mut Product,
    ) -> Result<Option<Buffer<u8>>> {
        let Operands { a, b, c } = &mut product.operands;
        let (mut address, mut depth, mut zeros) = (self.setup().unread(), 0, None);
        if self.setup().errata.has(Defect::NoDepth) {
            let buffer =
                zeros.insert(allocate_zeros(stream, c.layout, describe(product.types[0]).1)?);
            (address, depth) = (Address(buffer.as_raw()), ZEROS_DEPTH);
            // The caller's alpha may be infinite, which would turn the zeros into NaN.
            static ZERO: Bits = 0;
            product.factors[0] = match product.place {
                Place::Device => address.pointer(),
                _ => ptr::from_ref(&ZERO).cast(),
            };
        }
        let lines = |count| Layout::row_major(count, depth).leading_dimension(ZEROS_DEPTH);
        *a = Grid::plain(address, lines(c.layout.rows()));
        *b = Grid::plain(address, lines(c.layout.columns()).t());
        Ok(zeros)
    }
}

/// An `f32` on the host, as an `f16` if that loses nothing.
fn exact_in_f16<T: Element>(factor: &Factor<'_, T>) -> Option<f16> {
    let wide: f32 = bytemuck::try_cast(factor.on_host()?).ok()?;
    Some(f16::from_f32(wide)).filter(|narrow| narrow.to_f32() == wide)
}
