//! Filling in the other triangle of a symmetric or Hermitian matrix, so that a GEMM can read it.

use cuda_driver::{Buffer, Enqueue, In, InOut, Kernel, LaunchConfig, Module};
use cuda_sys::cublas::cublasFillMode_t as Fill;

use crate::view::{Address, Grid};
use crate::{Blas, Field, Layout, Matrix, Result, Triangle};

/// The kernel finds its input through the array. The second parameter declares that buffer.
pub(crate) type Mirror = Kernel<(InOut<u8>, In<u8>, [u64; 7])>;

impl Blas {
    /// The whole of the square matrix that has `triangle` of `half`, stored in `scratch`.
    #[cold]
    pub(crate) fn mirrored<'a, T: Field>(
        &mut self,
        queue: &impl Enqueue,
        half: Matrix<'_, T>,
        (conjugates, triangle): (bool, Triangle),
        scratch: &'a mut Option<Buffer<T>>,
    ) -> Result<Matrix<'a, T>> {
        let kernel = match &self.mirror {
            Some(kernel) => kernel.clone(),
            None => {
                // SAFETY: it is text, which the driver checks.
                let module = unsafe { Module::load(self.context(), include_bytes!("mirror.ptx")) }?;
                self.mirror.insert(module.kernel("cuda_blas_mirror")?).clone()
            }
        };
        let (stored, words) = (half.layout(), size_of::<T>() / size_of::<u32>());
        let whole = scratch.insert(self.scratch(stored.inner * stored.inner)?);
        let count = whole.len() * words;
        let is_upper = triangle.stored_in(stored) == Fill::CUBLAS_FILL_MODE_UPPER;
        #[rustfmt::skip]
        let job = [
            count, words, stored.inner, stored.leading, half.as_raw() as usize,
            is_upper.into(), conjugates.into(),
        ];
        let args =
            (whole.view_mut().cast::<u8>()?, half.owner.cast::<u8>()?, job.map(|x| x as u64));
        let config = LaunchConfig::new(count.div_ceil(256).min(1 << 16), 256);
        // SAFETY: each thread reads words of the triangle, and writes words of its own.
        unsafe { queue.launch(&kernel, config, args) }?;
        let (address, layout) =
            (Address(whole.as_raw()), Layout { leading: stored.inner, ..stored });
        Ok(Matrix { owner: whole.view(), grid: Grid { address, layout, ..half.grid } })
    }
}
