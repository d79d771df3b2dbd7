//! The defects that are not about the sums of a GEMM.

use std::ptr;

use cuda_blas::{
    AsMatrix, AsMatrixMut, Blas, Complex, ErrorKind, F8E4M3, Layout, Matmul, Scales, Side, Triangle,
};
use cuda_sim::Config;
use cuda_sys::Driver;
use cuda_sys::driver::{CUresult, CUstreamCaptureMode};

use crate::errata::{GEFORCE, HOPPER, assert_names, count, on, refusal};
use crate::{Job, calls_of, simulate};

#[test]
fn symm_and_hemm_are_safe_beside_another_handle_on_old_versions() {
    on((12, 4), HOPPER, |_, stream, _| {
        let blas = Blas::new(stream.context())?;
        let number = |(re, im): (f32, f32)| Complex::new(re, im);
        let stored = [(1.0, 5.0), (f32::NAN, f32::NAN), (2.0, 3.0), (4.0, 0.0)].map(number);
        let (one, zero) = (Complex::ONE, Complex::ZERO);
        let (x, identity) = (stream.upload(&stored)?, stream.upload(&[one, zero, zero, one])?);
        let (a, b, mut c) = (x.matrix(2, 2)?, identity.matrix(2, 2)?, stream.alloc_zeroed(4)?);
        blas.symm(stream, Side::Left, Triangle::Lower, one, a, b, zero, c.matrix_mut(2, 2)?)?;
        assert_eq!(stream.download(&c)?, [stored[0], stored[2], stored[2], stored[3]]);
        blas.hemm(stream, Side::Right, Triangle::Upper, one, a.h(), b, zero, c.matrix_mut(2, 2)?)?;
        assert_eq!(stream.download(&c)?, [one, stored[2].conj(), stored[2], stored[3]]);
        Ok(())
    });
}

#[test]
fn a_syrk_or_symv_that_is_too_large_for_an_old_version_is_refused() {
    simulate(Config::new().cublas_version(11, 2).memory(80 << 30), |_, ctx| {
        const SIDE: usize = 92_673;
        let (stream, blas) = (ctx.stream()?, Blas::new(ctx)?);
        // SAFETY: both calls are refused, so nothing reads it.
        let vast = unsafe { stream.alloc_uninit::<f64>(SIDE * SIDE) }?;
        let (mut y, lower) = (stream.alloc_zeroed::<f64>(SIDE)?, Triangle::Lower);
        let a = vast.matrix_with(Layout::row_major(3, 2).leading_dimension(1 << 30))?;
        assert_names(
            blas.syrk(&stream, lower, 1.0, a, 0.0, y.matrix_mut(3, 3)?),
            &["syrk", "11.8.1"],
        );
        let (a, x) = (vast.matrix(SIDE, SIDE)?, vast.slice(..SIDE)?);
        assert_names(blas.symv(&stream, lower, 1.0, a, x, 0.0, &mut y), &["symv", "12.5.2"]);
        Ok(())
    });
}

#[test]
fn a_product_waits_for_the_kernel_that_writes_its_factor() {
    for (version, fences) in [((13, 1), 4), ((13, 7), 0)] {
        on(version, GEFORCE, |sim, stream, blas| {
            let (ones, zero) = (stream.upload(&[1.0_f32; 4])?, stream.alloc_zeroed::<f32>(1)?);
            let (mut alpha, mut c) = (stream.alloc_zeroed(1)?, stream.alloc_zeroed::<f32>(12)?);
            let a = ones.matrix(2, 2)?;
            let calls = calls_of(sim, || {
                blas.dot_into(stream, &ones, &ones, &mut alpha)?;
                blas.gemm(stream, &alpha, a, a, &zero, c.matrix_mut(2, 2)?)?;
                blas.dot_into(stream, &ones, &ones, &mut alpha)?;
                let matmul = Matmul::new(a, a, c.slice_mut(4..)?.matrix_mut(2, 2)?);
                blas.matmul(stream, matmul.device_factors(&alpha, &zero))?;
                blas.dot_into(stream, &ones, &ones, &mut alpha)?;
                blas.gemv(stream, &alpha, a, a.row(0)?, &zero, c.slice_mut(10..)?)?;
                blas.dot_into(stream, &ones, &ones, &mut alpha)?;
                blas.syrk(
                    stream,
                    Triangle::Lower,
                    &alpha,
                    a,
                    &zero,
                    c.slice_mut(8..)?.matrix_mut(2, 2)?,
                )
            })?;
            assert_eq!(count(&calls, "cuMemset"), fences);
            assert_eq!(stream.download(c.slice(..9)?)?, [8.0; 9]);
            Ok(())
        });
    }
}

#[test]
fn a_plan_is_refused_where_making_it_would_break_the_capture_of_another_library() {
    on((13, 6), HOPPER, |_, stream, _| {
        let (api, mut job) = (Driver::get()?.api(), Job::new(stream)?);
        let (mut blocking, mut graph) = (ptr::null_mut(), ptr::null_mut());
        stream.synchronize()?;
        // SAFETY: the context is current, the outputs are valid, and the stream is our own.
        unsafe {
            api.cuStreamCreate.get()?(&mut blocking, 0);
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            api.cuStreamBeginCapture_v2.get()?(blocking, mode);
            assert_names(job.matmul(stream), &["6288786", "13.6.1"]);
            assert_eq!(api.cuStreamEndCapture.get()?(blocking, &mut graph), CUresult::CUDA_SUCCESS);
        }
        job.matmul(stream)?;
        job.check(stream)
    });
}

#[test]
fn no_stream_is_destroyed_under_a_cublas_that_can_hang_on_its_address() {
    for (version, destroys) in [((11, 6), false), ((11, 11), true)] {
        on(version, (8, 0), |sim, stream, _| {
            let ctx = stream.context();
            let calls = calls_of(sim, || {
                drop((0..100).map(|_| ctx.stream()).collect::<Result<Vec<_>, _>>()?);
                ctx.synchronize()?;
                ctx.stream_with_priority(-1).map(drop)
            })?;
            assert_eq!(count(&calls, "cuStreamDestroy") > 0, destroys);
            Ok(())
        });
    }
}

#[test]
fn a_refusal_of_block_scales_names_the_multiple_of_8() {
    on((13, 1), HOPPER, |sim, stream, blas| {
        let (x, s) =
            (stream.upload(&[F8E4M3::from_f32(1.0); 256])?, stream.upload(&[1.0_f32; 16])?);
        let mut d = stream.alloc_zeroed::<f32>(64)?;
        let matmul = Matmul::new(x.matrix(4, 16)?, x.matrix(16, 16)?.t(), d.matrix_mut(4, 16)?)
            .scales(
                Scales::Blocks1x128(s.matrix(1, 4)?.t()),
                Scales::Blocks1x128(s.matrix(1, 16)?),
            );
        sim.inject(refusal("cublasLtMatmulAlgoGetHeuristic"));
        let error = blas.matmul(stream, matmul).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_names::<()>(Err(error), &["multiple of 8", "has 4"]);
        Ok(())
    });
}
