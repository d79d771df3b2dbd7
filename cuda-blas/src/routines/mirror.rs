//! Filling in the other triangle of a symmetric or Hermitian matrix, so that a GEMM can read it.

use cuda_driver::{Buffer, In, InOut, Kernel, LaunchConfig, Module, Result, Stream};
use cuda_sys::cublas::cublasFillMode_t as Fill;

use super::blas::Blas;
use crate::types::Field;
use crate::view::{Address, Grid, Layout, Matrix, Triangle};

/// The kernel takes its input's address from the array. The second parameter only makes the launch
/// declare that buffer.
pub(super) type Mirror = Kernel<(InOut<u8>, In<u8>, [u64; 7])>;

impl Blas {
    /// The whole of the square matrix that has `triangle` of `half`, stored in `scratch`.
    pub(super) fn mirrored<'a, T: Field>(
        &self,
        stream: &Stream,
        half: Matrix<'_, T>,
        (conjugates, triangle): (bool, Triangle),
        scratch: &'a mut Option<Buffer<T>>,
    ) -> Result<Matrix<'a, T>> {
        let kernel = match self.shared.mirror.get() {
            Some(kernel) => kernel,
            None => {
                // SAFETY: it is text, which the driver checks.
                let module = unsafe { Module::load(self.context(), include_bytes!("mirror.ptx")) }?;
                let kernel = module.kernel("cuda_blas_mirror")?;
                self.shared.mirror.get_or_init(|| kernel)
            }
        };
        let (stored, words) = (half.layout(), size_of::<T>() / size_of::<u32>());
        let whole = scratch.insert(stream.alloc_zeroed(stored.inner * stored.inner)?);
        let count = whole.len() * words;
        let is_upper = triangle.stored_in(stored) == Fill::CUBLAS_FILL_MODE_UPPER;
        #[rustfmt::skip]
        let job = [
            count, words, stored.inner, stored.leading, half.grid.address.0 as usize,
            is_upper.into(), conjugates.into(),
        ];
        let args =
            (whole.view_mut().cast::<u8>()?, half.owner.cast::<u8>()?, job.map(|x| x as u64));
        let config = LaunchConfig::new(count.div_ceil(256).min(1 << 16), 256);
        // SAFETY: each thread reads words of the triangle, and writes words of its own.
        unsafe { stream.launch_unchecked(kernel, config, args) }?;
        let (address, layout) =
            (Address(whole.as_raw()), Layout { leading: stored.inner, ..stored });
        Ok(Matrix { owner: whole.view(), grid: Grid { address, layout, ..half.grid } })
    }
}
