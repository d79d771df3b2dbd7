use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Result};
use cuda_driver::{Buffer, Stream};

use crate::{Bench, bench};

const N: usize = 24;

/// Fills `c` with `N` times the square of what `a` is filled with.
fn square(blas: &Blas, stream: &Stream, a: &Buffer<f32>, c: &mut Buffer<f32>) -> Result<()> {
    blas.gemm(stream, 1.0, a.matrix(N, N)?, a.matrix(N, N)?, 0.0, c.matrix_mut(N, N)?)
}

#[test]
fn a_handle_has_every_auto_trait() {
    fn check<
        T: Clone + Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe,
    >() {
    }
    check::<cuda_blas::Blas>();
}

#[test]
fn routines_are_ordered_with_other_streams_and_with_drops() -> Result<()> {
    let Bench { stream, blas, .. } = bench()?;
    let (second, third) = (stream.context().stream()?, stream.context().stream()?);
    let [mut a, mut b, mut c] = [(); 3].map(|()| stream.alloc_zeroed::<f32>(N * N).unwrap());
    let mut alpha = stream.alloc_zeroed::<f32>(1)?;
    stream.fill(&mut a, 1.0)?;
    square(&blas, &second, &a, &mut b)?;
    stream.fill(&mut a, f32::NAN)?;
    square(&blas, &third, &b, &mut c)?;
    stream.fill(&mut alpha, 0.5)?;
    blas.scal(&second, &alpha, &mut c)?;
    drop((a, b, alpha, blas));
    assert_eq!(stream.download(&c)?, [(N * N * N / 2) as f32; N * N]);
    Ok(())
}

#[test]
fn a_graph_outlives_a_workspace_change_and_the_handle() -> Result<()> {
    let Bench { stream, mut blas, .. } = bench()?;
    let other = stream.context().stream()?;
    let [mut a, mut c, mut d] = [(); 3].map(|()| stream.alloc_zeroed::<f32>(N * N).unwrap());
    let (graph, ()) =
        stream.capture(&stream.context().graph_pool(), || square(&blas, &stream, &a, &mut c))?;
    blas.set_workspace_size(1 << 20)?;
    assert_eq!(blas.workspace_size(), Some(1 << 20));

    stream.fill(&mut a, 2.0)?;
    other.replay(&graph)?;
    square(&blas, &stream, &a, &mut d)?;
    assert_eq!(stream.download(&c)?, stream.download(&d)?);
    drop(blas);
    stream.fill(&mut a, 3.0)?;
    other.replay(&graph)?;
    assert_eq!(stream.download(&c)?, [9.0 * N as f32; N * N]);
    Ok(())
}

#[test]
fn a_handle_moves_between_threads() -> Result<()> {
    fn assert_shareable<T: Send + Sync + 'static>() {}
    assert_shareable::<(Blas, cuda_blas::Error)>();

    let Bench { stream, blas, .. } = bench()?;
    let x = stream.upload(&[3.0_f32, 4.0])?;
    assert_eq!(blas.asum(&stream, &x)?, 7.0);
    assert_eq!(std::thread::spawn(move || blas.dot(&stream, &x, &x)).join().unwrap()?, 25.0);
    Ok(())
}

#[test]
fn a_raw_call_joins_the_ordering_and_may_change_the_pointer_mode() -> Result<()> {
    use cuda_sys::cublas::cublasPointerMode_t as Mode;
    let Bench { stream, blas, .. } = bench()?;
    let api = cuda_sys::Cublas::get()?.api();
    let (scal, set_mode) = (api.cublasSscal_v2.get()?, api.cublasSetPointerMode_v2.get()?);
    let mut x = stream.upload(&[1.0_f32, 2.0])?;
    blas.scal(&stream, 2.0, &mut x)?;
    let other = stream.context().stream()?;
    // SAFETY: the call writes the two elements of `x`.
    let statuses = unsafe {
        blas.submit(&other, &mut x, |handle, address| {
            [scal(handle, 2, &3.0, address, 1), set_mode(handle, Mode::CUBLAS_POINTER_MODE_DEVICE)]
        })
    }?;
    assert_eq!(statuses.map(|status| status.0), [0, 0]);
    blas.scal(&other, 5.0, &mut x)?;
    assert_eq!(stream.download(&x)?, [30.0, 60.0]);
    Ok(())
}

#[test]
fn more_threads_than_handles_share_one_object() -> Result<()> {
    let ctx = cuda_driver::Context::new(0)?;
    let shared = Blas::new(&ctx)?;
    let run = |value: f32| -> Result<()> {
        let stream = ctx.stream()?;
        let (a, mut c) = (stream.upload(&[value; N * N])?, stream.alloc_zeroed(N * N)?);
        for _ in 0..3 {
            square(&shared, &stream, &a, &mut c)?;
        }
        assert_eq!(stream.download(&c)?, [value * value * N as f32; N * N]);
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..12_u8).map(|i| scope.spawn(move || run(i.into()))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
