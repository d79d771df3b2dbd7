//! The defects of cuBLASLt's kernels, which cuBLAS's own GEMM runs too.

use cuda_blas::{AsMatrix, AsMatrixMut, Complex, Layout, Matmul, Result};
use cuda_driver::{Buffer, Stream};
use cuda_sim::{Config, Simulator};
use half::{bf16, f16};

use crate::errata::{BLACKWELL, HOPPER, assert_names, count, on, refusal};
use crate::{Job, N, calls_of, simulate};

/// Rows of `k` elements, each aligned as the fastest kernels want.
fn rows(count: usize, k: usize) -> Layout {
    Layout::row_major(count, k).leading_dimension(k.next_multiple_of(16))
}

#[test]
fn gemm_keeps_the_end_of_an_uneven_k() {
    on((13, 1), HOPPER, |_, stream, blas| {
        for k in [129, 4097, 4098, 4104] {
            let (ones, mut c) =
                (stream.upload(&[bf16::ONE; 4 * 4112])?, stream.upload(&[1.0_f32; 32])?);
            let (a, pair) = (ones.matrix_with(rows(4, k))?, Layout::row_major(4, 4).batched(2, 16));
            blas.gemm(stream, 2.0, a, a.t(), 1.0, c.matrix_mut_with(pair)?)?;
            assert_eq!(stream.download(&c)?, [2.0 * k as f32 + 1.0; 32]);
        }
        Ok(())
    });
}

#[test]
fn gemv_and_a_conjugated_gemm_keep_the_end_of_an_uneven_k() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (i, one) = (Complex::<f64>::I, Complex::ONE);
        let (x, mut c) = (stream.upload(&[i; 2 * 272])?, stream.upload(&[one; 4])?);
        let a = x.matrix_with(rows(2, 257))?;
        blas.gemm(stream, i, a, a.h(), one, c.matrix_mut(2, 2)?)?;
        assert_eq!(stream.download(&c)?, [one + i * 257.0; 4]);
        blas.gemv(stream, one, a, x.slice(..257)?, Complex::ZERO, c.slice_mut(..2)?)?;
        assert_eq!(stream.download(c.slice(..2)?)?, [one * -257.0; 2]);
        Ok(())
    });
}

#[test]
fn an_uneven_k_that_cublaslt_refuses_is_cut_up_and_rounded_once() {
    on((13, 1), HOPPER, |sim, stream, blas| {
        // The first 256 terms alone would overflow f16.
        let terms: Vec<_> = (0..272).map(|i| if i < 256 { 256.0 } else { -10_000.0 }).collect();
        let terms: Vec<_> = terms.repeat(8).into_iter().map(f16::from_f32).collect();
        let (x, ones) = (stream.upload(&terms)?, stream.upload(&[f16::ONE; 8 * 272])?);
        let (a, b) = (x.matrix_with(rows(8, 257))?, ones.matrix_with(rows(8, 257))?.t());
        let (factors, mut c) = (stream.upload(&[1.0_f32, 0.0])?, stream.alloc_zeroed::<f16>(64)?);
        sim.inject(refusal("cublasLtMatmul"));
        blas.gemm(stream, factors.slice(..1)?, a, b, factors.slice(1..)?, c.matrix_mut(8, 8)?)?;
        assert_eq!(stream.download(&c)?, [f16::from_f32(55_536.0); 64]);
        assert_eq!(sim.clear_faults(), ["cublasLtMatmul"]);
        Ok(())
    });
}

#[test]
fn an_integer_matmul_on_the_last_route_keeps_the_end_of_an_uneven_k() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (ones, mut d) = (stream.upload(&[1_i8; 4 * 272])?, stream.upload(&[5_i32; 16])?);
        let a = ones.matrix_with(rows(4, 257))?;
        blas.matmul(stream, Matmul::new(a, a.t(), d.matrix_mut(4, 4)?).alpha(3).accumulate(2))?;
        assert_eq!(stream.download(&d)?, [3 * 257 + 10; 16]);
        Ok(())
    });
}

/// The products that `work` calls. It is captured and never run, so that the simulator need not
/// fill gibibytes.
fn captured(
    sim: &Simulator,
    stream: &Stream,
    work: impl FnOnce() -> Result<()>,
) -> Result<Vec<&'static str>> {
    let pool = stream.context().graph_pool();
    let mut calls = calls_of(sim, || stream.capture(&pool, work).map(drop))?;
    calls.retain(|&name| name.contains("emm") || name.contains("emv") || name == "cublasLtMatmul");
    Ok(calls)
}

fn unread<T: cuda_blas::Element>(stream: &Stream, len: usize) -> Result<Buffer<T>> {
    // SAFETY: it is used only in graphs that are never replayed.
    unsafe { stream.alloc_uninit(len) }
}

#[test]
fn a_large_even_gemm_stays_one_call_to_cublas() {
    on((13, 1), HOPPER, |sim, stream, blas| {
        for [m, n, k] in [[4096; 3], [8192; 3], [1, 4096, 4096], [1024, 768, 3072]] {
            let (x, mut y) =
                (unread::<bf16>(stream, m.max(n) * k)?, unread::<bf16>(stream, m * n)?);
            let (a, b, c) = (x.matrix(m, k)?, x.matrix(k, n)?, y.matrix_mut(m, n)?);
            assert_eq!(
                captured(sim, stream, || blas.gemm(stream, 1.0, a, b, 0.0, c))?,
                ["cublasGemmEx"]
            );
        }
        let (x, mut y) = (unread::<f64>(stream, 1 << 24)?, unread::<f64>(stream, 1 << 24)?);
        let (a, c) = (x.matrix(4096, 4096)?, y.matrix_mut(4096, 4096)?);
        assert_eq!(
            captured(sim, stream, || blas.gemm(stream, 1.0, a, a, 0.0, c))?,
            ["cublasDgemm_v2"]
        );
        Ok(())
    });
}

#[test]
fn gemm_is_right_with_a_leading_dimension_of_two_gibibytes() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (ones, mut c) = (stream.upload(&[1.0_f32; 16])?, stream.alloc_zeroed::<f32>(4)?);
        let row = ones.matrix_with(Layout::row_major(1, 4).leading_dimension(1 << 29))?;
        blas.gemm(stream, 1.0, row, ones.matrix(4, 4)?, 0.0, c.matrix_mut(1, 4)?)?;
        assert_eq!(stream.download(&c)?, [4.0; 4]);
        Ok(())
    });
}

#[test]
fn gemm_is_right_beside_another_user_of_tensor_memory() {
    on((13, 1), BLACKWELL, |_, stream, _| {
        let mut job = Job::new(stream)?;
        job.gemm(stream)?;
        job.check(stream)
    });
}

#[test]
fn a_product_that_only_algorithm_66_can_run_is_refused_on_blackwell() {
    let config = Config::new().compute_capability(10, 0).hide("cublasLtMatmulAlgoGetIds");
    simulate(config, |_, ctx| {
        let stream = ctx.stream()?;
        let mut job = Job::new(&stream)?;
        assert_names(job.gemm(&stream), &["5807900", "13.1.1"]);
        let (blas, matmul) = job.fused()?;
        assert_names(blas.matmul(&stream, matmul), &["5807900", "13.1.1"]);
        assert_eq!(stream.download(&job.output)?, [0.0; N * N]);
        Ok(())
    });
}

#[test]
fn integer_gemm_is_exact_where_the_integer_kernels_are_wrong() {
    on((12, 9), HOPPER, |_, stream, blas| {
        // The sums are odd and over 2^24, so f32 cannot hold them.
        const K: usize = 2305;
        let (x, mut c) = (stream.upload(&[-127_i8; 4 * 2320])?, stream.upload(&[7_i32; 16])?);
        let (a, factors) = (x.matrix_with(rows(4, K))?, stream.upload(&[-1, 2])?);
        blas.gemm(stream, 3, a, a.t(), 5, c.matrix_mut(4, 4)?)?;
        blas.gemm(stream, factors.slice(..1)?, a, a.t(), factors.slice(1..)?, c.matrix_mut(4, 4)?)?;
        blas.gemm(stream, 9, a.slice(.., ..0)?, a.t().slice(..0, ..)?, -1, c.matrix_mut(4, 4)?)?;
        assert_eq!(stream.download(&c)?, [-(5 * 127 * 127 * K as i32 + 70); 16]);
        Ok(())
    });
}

#[test]
fn integer_gemm_takes_a_batch_and_over_65536_lines() {
    on((13, 1), HOPPER, |_, stream, blas| {
        const LINES: usize = 65_540;
        let (x, mut c) = (stream.upload(&vec![1_i8; 4 * LINES])?, stream.alloc_zeroed(4 * LINES)?);
        let b = x.matrix(4, 4)?.t();
        blas.gemm(stream, 1, x.matrix(LINES, 4)?, b, 0, c.matrix_mut(LINES, 4)?)?;
        assert!(stream.download(&c)?.iter().all(|&sum| sum == 4));
        let pair = Layout::row_major(4, 4).batched(2, 16);
        blas.gemm(stream, 1, b.t(), b, 1, c.matrix_mut_with(pair)?)?;
        assert_eq!(stream.download(c.slice(..32)?)?, [8; 32]);
        Ok(())
    });
}

#[test]
fn a_vector_times_a_matrix_that_spans_two_to_the_31_is_cut_up() {
    on((12, 4), HOPPER, |sim, stream, blas| {
        let (vast, mut y) = (unread::<f16>(stream, (1 << 31) + 4)?, unread::<f16>(stream, 3)?);
        let a = vast.matrix_with(Layout::row_major(3, 3).leading_dimension(1 << 30))?;
        // The far apart lines are first the outputs, and then the terms of each sum.
        for a in [a, a.t()] {
            let (x, y) = (vast.matrix(3, 1)?, y.matrix_mut(3, 1)?);
            let calls = captured(sim, stream, || blas.gemm(stream, 1.0, a, x, 0.0, y))?;
            assert_eq!(calls, ["cublasGemmEx"; 3]);
        }
        Ok(())
    });
}

#[test]
fn an_f32_input_that_spans_two_to_the_31_avoids_algorithm_68() {
    on((13, 6), (8, 0), |sim, stream, blas| {
        // The last line is not padded, so half of the span is enough memory.
        let (vast, mut y) = (unread::<f32>(stream, (1 << 30) + 4)?, unread::<f32>(stream, 8)?);
        let a = vast.matrix(2, 4)?;
        let b = vast.matrix_with(Layout::row_major(2, 4).leading_dimension(1 << 30))?.t();
        let calls = captured(sim, stream, || {
            blas.gemm(stream, 1.0, a, b, 0.0, y.matrix_mut(2, 2)?)?;
            blas.matmul(stream, Matmul::new(a, b, y.matrix_mut(2, 2)?))
        })?;
        assert_eq!((count(&calls, "cublasSgemm"), count(&calls, "cublasLtMatmul")), (2, 1));
        Ok(())
    });
}

#[test]
fn a_gemv_with_a_side_of_two_to_the_20_is_right_on_old_versions() {
    for version in [(10, 2), (11, 2)] {
        on(version, (7, 0), |_, stream, blas| {
            const LEN: usize = 1 << 20;
            let (x, mut y) = (stream.upload(&vec![1.0_f32; LEN])?, stream.upload(&[3.0_f32])?);
            blas.gemv(stream, 2.0, x.matrix(1, LEN)?, &x, 2.0, &mut y)?;
            assert_eq!(stream.download(&y)?, [2.0 * LEN as f32 + 6.0]);
            Ok(())
        });
    }
}
