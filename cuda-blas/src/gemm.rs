//! The matrix product, in every precision, single or batched.

use std::ffi::c_void;
use std::ptr;

use cuda_driver::{Access, Buffer, Context, Enqueue};
use cuda_sys::cublas::{
    Api, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cudaDataType_t as DataType,
};
use half::f16;

use crate::element::{describe, is_complex, one};
use crate::errata::{Defect, Errata};
use crate::error::{call, invalid, unsupported};
use crate::handle::Handle;
use crate::precision::Precision;
use crate::routines::{dispatch, int, is_wide};
use crate::split::Piece;
use crate::view::{Address, Grid};
use crate::{
    Blas, Element, Error, ErrorKind, Field, GemmInput, Layout, Matrix, MatrixMut, Result, Scalar,
};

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
    /// let (stream, mut blas) = (ctx.stream()?, Blas::new(&ctx)?);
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
    #[inline]
    pub fn gemm<I: GemmInput<O>, O: Element, S: Scalar<I::Scalar>>(
        &mut self,
        queue: &impl Enqueue,
        alpha: S,
        a: Matrix<'_, I>,
        b: Matrix<'_, I>,
        beta: S,
        mut c: MatrixMut<'_, O>,
    ) -> Result<()> {
        check_product("gemm", a.layout(), b.layout(), c.layout())?;
        let suits =
            |input: Grid| input.facing(c.layout()).has_operation() || input.layout.is_empty();
        if is_complex::<I>() && !(c.layout().is_empty() || (suits(a.grid) && suits(b.grid))) {
            return self.gemm_of_copies(queue, [alpha, beta], [a, b], c);
        }
        let (alpha, beta) = (alpha.cublas_factor()?, beta.cublas_factor()?);
        if c.layout().is_empty() {
            return Ok(());
        }
        if !self.handle.has_compute_types && size_of::<I>() < size_of::<f32>() {
            return Err(needs_cublas_11("a mixed-precision GEMM"));
        }
        let operands = Operands::arrange(a.grid, b.grid, c.grid);
        if I::CUDA_DATA_TYPE == DataType::CUDA_R_8I && operands.k() > 0 {
            check_integer_inputs([operands.a, operands.b])?;
        }
        let (types, errata) = ([I::CUDA_DATA_TYPE, O::CUDA_DATA_TYPE], self.handle.errata);
        let piece = operands.largest_piece(errata, types, 1);
        // A plan can see which algorithm it gets, and has room for the sums of a k that is cut up.
        let needs_plan = operands.kernel_defect(errata, types[1]).is_some()
            || piece.is_some_and(|piece| piece.depth_defect.is_some());
        if needs_plan && !self.handle.lt.is_null() {
            return self.gemm_by_plan(queue, [alpha, beta], [a, b], c);
        }
        let (is_on_device, precision) = (alpha.is_on_device(), self.handle.precision);
        if size_of::<O>() == 2 {
            self.handle.set_reductions(precision)?;
        }
        let scalars = [alpha.pointer(), beta.pointer()];
        let product = move || Product {
            operands,
            scalars,
            scalars_on_device: is_on_device,
            types,
            precision,
        };
        let (a, b, c) = (a.owner.read_access(), b.owner.read_access(), c.owner.write_access());
        let call = |product: &_, api: &_, handle| {
            // SAFETY: the handle is set up, and the product is of these types.
            unsafe { I::cublas_multiply(product, api, handle) }
        };
        // SAFETY: the shapes agree, each lies in its buffer, and the types go together.
        unsafe {
            let output = operands.c.layout;
            if operands.k() == 0 {
                self.scale_output(queue, product(), [c, alpha.access(), beta.access()], call)
            } else if needs_plan || piece.is_some() || output.is_vector() || is_on_device {
                self.handle.multiply(
                    queue,
                    product(),
                    [a, b, c, alpha.access(), beta.access()],
                    call,
                )
            } else {
                // The usual case, which no defect reaches and which has no scalars to order.
                let product = product();
                self.handle.run(queue, false, [a, b, c], |api, handle| call(&product, api, handle))
            }
        }
    }

    /// For inputs that are not empty, and that cuBLAS may be unable to conjugate as they lie.
    #[cold]
    fn gemm_of_copies<I: GemmInput<O>, O: Element, S: Scalar<I::Scalar>>(
        &mut self,
        queue: &impl Enqueue,
        [alpha, beta]: [S; 2],
        [a, b]: [Matrix<'_, I>; 2],
        c: MatrixMut<'_, O>,
    ) -> Result<()> {
        let (output, mut a_copy, mut b_copy) = (c.layout(), None, None);
        let suits = |input: Grid| input.facing(output).has_operation();
        let a = self.stored_as(queue, a, &mut a_copy, suits)?;
        let b = self.stored_as(queue, b, &mut b_copy, suits)?;
        self.gemm(queue, alpha, a, b, beta, c)
    }

    /// As [`Handle::multiply`], for a k of 0. cuBLAS checks the pointers and leading dimensions even
    /// of inputs that it does not read. Where it cannot take that k at all, it multiplies zeros.
    #[cold]
    unsafe fn scale_output(
        &mut self,
        queue: &impl Enqueue,
        mut product: Product,
        [output, alpha, beta]: [Access<'_>; 3],
        call: impl Fn(&Product, &Api, cublasHandle_t) -> Result<()>,
    ) -> Result<()> {
        static ZERO: u128 = 0;
        let Operands { a, b, c } = &mut product.operands;
        let (mut address, mut depth, mut zeros) = (self.unread(), 0, None);
        if self.handle.errata.has(Defect::NoDepth) {
            let buffer = zeros.insert(allocate_zeros(
                self.context(),
                c.layout,
                describe(product.types[0]).1,
            )?);
            (address, depth) = (Address(buffer.as_raw()), ZEROS_DEPTH);
            // The caller's alpha may be infinite, which would turn the zeros into NaN.
            product.scalars[0] = if product.scalars_on_device {
                address.pointer()
            } else {
                ptr::from_ref(&ZERO).cast()
            };
        }
        let lines = |count| Layout::row_major(count, depth).leading_dimension(ZEROS_DEPTH);
        *a = Grid::plain(address, lines(c.layout.rows()));
        *b = Grid::plain(address, lines(c.layout.columns()).t());
        let accesses = [read_zeros(&zeros), Access::none(), output, alpha, beta];
        // SAFETY: promised by the caller, and the inputs are declared or are not read.
        unsafe { self.handle.multiply(queue, product, accesses, call) }
    }

    /// A valid address to pass for an empty input. Its own may be null, which cuBLAS refuses.
    #[inline]
    pub(crate) fn unread(&self) -> Address {
        Address(self.one.as_raw())
    }
}

impl Handle {
    /// Queues `product` through `call`, in several pieces if a defect demands that. If pieces do not
    /// avoid the defect, it queues nothing and the error names that.
    ///
    /// # Safety
    ///
    /// `accesses` declare all that `product` touches, and `call` suits its types.
    #[inline(never)]
    pub(crate) unsafe fn multiply(
        &mut self,
        queue: &impl Enqueue,
        product: Product,
        accesses: [Access<'_>; 5],
        call: impl Fn(&Product, &Api, cublasHandle_t) -> Result<()>,
    ) -> Result<()> {
        let (operands, types) = (product.operands, product.types);
        let piece = operands.largest_piece(self.errata, types, 1);
        if let Some(defect) = product.obstacle(self.errata, piece) {
            let advice = "This product has no way around it.";
            return Err(self.errata.refuse(defect, ErrorKind::Unsupported, advice));
        }
        self.await_factors(queue, product.scalars_on_device)?;
        let (sizes, one) = (types.map(|element| describe(element).1), one(types[1]));
        let adding = [product.scalars[0], ptr::from_ref(&one).cast()];
        // SAFETY: promised by the caller, and each piece lies within the whole. Pieces add to the
        // output only if the scalars are on the host and have its type.
        let result = unsafe {
            self.run(queue, product.scalars_on_device, accesses, |api, handle| match piece {
                None => call(&product, api, handle),
                Some(piece) => operands.for_each_piece(piece, sizes, &mut |operands, adds| {
                    let scalars = if adds { adding } else { product.scalars };
                    call(&Product { operands, scalars, ..product }, api, handle)
                }),
            })
        };
        result.map_err(|error| self.errata.explain(error, operands.c.layout))
    }
}

/// The k of the zeros that stand in for inputs whose k is 0. Every element type has kernels for it.
pub(crate) const ZEROS_DEPTH: usize = 16;

/// Enough zeros for either input of a product with this output. `size` is an input element's.
pub(crate) fn allocate_zeros(context: &Context, output: Layout, size: usize) -> Result<Buffer<u8>> {
    Ok(context.stream()?.alloc_zeroed(output.inner.max(output.outer) * ZEROS_DEPTH * size)?)
}

#[inline]
pub(crate) fn read_zeros(zeros: &Option<Buffer<u8>>) -> Access<'_> {
    zeros.as_ref().map_or(Access::none(), |zeros| zeros.view().read_access())
}

#[inline]
pub(crate) fn check_product(routine: &str, a: Layout, b: Layout, c: Layout) -> Result<()> {
    let shapes_agree =
        a.rows() == c.rows() && b.columns() == c.columns() && a.columns() == b.rows();
    let serves = |input: Layout| input.count == 1 || input.count == c.count;
    if shapes_agree && serves(a) && serves(b) { Ok(()) } else { Err(mismatch(routine, a, b, c)) }
}

#[cold]
fn mismatch(routine: &str, a: Layout, b: Layout, c: Layout) -> Error {
    invalid!(
        "{routine} cannot multiply {a} by {b} into {c}. It takes m x k, k x n and m x n, and each \
         input is one matrix or a batch as long as the output. Use t() to transpose."
    )
}

#[cold]
pub(crate) fn needs_cublas_11(task: &str) -> Error {
    unsupported!("{task} needs cuBLAS and cuBLASLt from CUDA 11 or later. Install a newer cuBLAS.")
}

/// The integer kernels load four elements at a time.
pub(crate) fn check_integer_inputs(inputs: [Grid; 2]) -> Result<()> {
    for Grid { address, layout, .. } in inputs {
        if !(address.0 as usize | layout.leading | layout.stride).is_multiple_of(4) {
            return Err(invalid!(
                "an i8 input's offset, leading dimension and batch stride must be multiples of 4, \
                 and one has {} elements a line at {:#x}, with a batch stride of {}. Pad it.",
                layout.leading,
                address.0,
                layout.stride
            ));
        }
    }
    Ok(())
}

/// The matrices of a product as cuBLAS takes them, with a column-major output.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub(crate) a: Grid,
    pub(crate) b: Grid,
    pub(crate) c: Grid,
}

impl Operands {
    /// For a row-major `c`, cuBLAS computes the column-major `cᵀ = bᵀ * aᵀ` in its place.
    #[inline]
    pub(crate) fn arrange(a: Grid, b: Grid, c: Grid) -> Self {
        if c.layout.is_row_major() {
            Self { a: b.t(), b: a.t(), c: c.t() }
        } else {
            Self { a, b, c }
        }
    }

    #[inline]
    pub(crate) fn k(&self) -> usize {
        self.a.layout.columns()
    }

    /// m, n, k, the three leading dimensions, and the batch count.
    #[inline]
    pub(crate) fn sizes(&self) -> [usize; 7] {
        let (a, b, c) = (self.a.layout, self.b.layout, self.c.layout);
        [c.inner, c.outer, self.k(), a.leading, b.leading, c.leading, c.count]
    }
}

/// The arguments of one GEMM call, with their types erased.
#[allow(unreachable_pub, missing_debug_implementations)]
#[derive(Clone, Copy)]
pub struct Product {
    pub(crate) operands: Operands,
    /// `alpha` and `beta`.
    pub(crate) scalars: [*const c_void; 2],
    pub(crate) scalars_on_device: bool,
    /// Those of the inputs and of the output.
    pub(crate) types: [DataType; 2],
    pub(crate) precision: Precision,
}

impl Product {
    /// The defect that rules out cuBLAS's GEMM for it, even in pieces.
    pub(crate) fn obstacle(&self, errata: Errata, piece: Option<Piece>) -> Option<Defect> {
        // Each piece along k would round a 16-bit output, and needs a beta of 1 from the host.
        let can_cut_depth =
            describe(self.types[1]).1 >= size_of::<f32>() && !self.scalars_on_device;
        let depth_defect = piece.and_then(|piece| piece.depth_defect).filter(|_| !can_cut_depth);
        self.operands.kernel_defect(errata, self.types[1]).or(depth_defect)
    }

    /// `alpha` and `beta` for sums in `f16`, if those are allowed and the scalars lose nothing.
    ///
    /// # Safety
    ///
    /// The scalars are valid `f32`s.
    #[inline]
    pub(crate) unsafe fn scalars_in_f16(&self) -> Option<[f16; 2]> {
        if !self.precision.f16_accumulation || self.scalars_on_device {
            return None;
        }
        // SAFETY: promised by the caller, and they are on the host.
        let wide = self.scalars.map(|scalar| unsafe { *scalar.cast::<f32>() });
        Some(wide.map(f16::from_f32)).filter(|narrow| narrow.map(f16::to_f32) == wide)
    }

    /// # Safety
    ///
    /// The handle has its stream and pointer mode set. The operands and scalars are valid `T`s.
    #[inline(always)]
    pub(crate) unsafe fn run<T: Field>(&self, api: &Api, handle: cublasHandle_t) -> Result<()> {
        let Self { operands: Operands { a, b, c }, scalars: [alpha, beta], .. } = *self;
        let sizes @ [m, n, k, lda, ldb, ldc, count] = self.operands.sizes();
        let (op_a, op_b) = (a.operation::<T>(), b.operation::<T>());
        // SAFETY: promised by the caller.
        unsafe {
            if count == 1 {
                dispatch!(api, sizes, T::gemm {
                    handle, op_a, op_b, int(m)?, int(n)?, int(k)?, alpha.cast(),
                    a.address.pointer(), int(lda)?,
                    b.address.pointer(), int(ldb)?, beta.cast(),
                    c.address.pointer(), int(ldc)?,
                })
            } else {
                dispatch!(api, sizes, T::gemm_batched {
                    handle, op_a, op_b, int(m)?, int(n)?, int(k)?, alpha.cast(),
                    a.address.pointer(), int(lda)?, int(a.layout.stride)?,
                    b.address.pointer(), int(ldb)?, int(b.layout.stride)?, beta.cast(),
                    c.address.pointer(), int(ldc)?, int(c.layout.stride)?, int(count)?,
                })
            }
        }
    }

    /// # Safety
    ///
    /// The handle is from cuBLAS 11 or later and has its stream and pointer mode set. The operands
    /// are valid and of these types, and the scalars have the type that `compute` calls for.
    #[rustfmt::skip]
    pub(crate) unsafe fn run_mixed(
        &self,
        api: &Api,
        handle: cublasHandle_t,
        [input, output]: [DataType; 2],
        compute: cublasComputeType_t,
    ) -> Result<()> {
        let Self { operands: Operands { a, b, c }, scalars: [alpha, beta], .. } = *self;
        let sizes @ [m, n, k, lda, ldb, ldc, count] = self.operands.sizes();
        let (op_a, op_b) = (a.raw_operation(), b.raw_operation());
        let algorithm = cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
        macro_rules! single {
            ($name:ident) => {
                call!(api, $name(
                    handle, op_a, op_b, int(m)?, int(n)?, int(k)?, alpha,
                    a.address.pointer(), input, int(lda)?,
                    b.address.pointer(), input, int(ldb)?, beta,
                    c.address.pointer(), output, int(ldc)?, compute, algorithm,
                ))
            };
        }
        macro_rules! batched {
            ($name:ident) => {
                call!(api, $name(
                    handle, op_a, op_b, int(m)?, int(n)?, int(k)?, alpha,
                    a.address.pointer(), input, int(lda)?, int(a.layout.stride)?,
                    b.address.pointer(), input, int(ldb)?, int(b.layout.stride)?, beta,
                    c.address.pointer(), output, int(ldc)?, int(c.layout.stride)?,
                    int(count)?, compute, algorithm,
                ))
            };
        }
        // SAFETY: promised by the caller.
        unsafe {
            match (count, is_wide(sizes)) {
                (1, false) => single!(cublasGemmEx),
                (1, true) => single!(cublasGemmEx_64),
                (_, false) => batched!(cublasGemmStridedBatchedEx),
                (_, true) => batched!(cublasGemmStridedBatchedEx_64),
            }
        }
    }
}
