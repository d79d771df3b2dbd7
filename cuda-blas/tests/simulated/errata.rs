//! Each defect of cuBLAS, on a simulator of a version and a device that have it.

use cuda_blas::{
    Activation, AsMatrix, AsMatrixMut, Blas, EpilogueInput, ErrorKind, F8E4M3, Layout, Matmul,
    Result, VectorMut,
};
use cuda_driver::{Buffer, Stream};
use cuda_sim::{Config, Fault, Profile, Simulator};
use cuda_sys::cublas::cublasStatus_t;
use cuda_sys::driver::CUresult;
use half::{bf16, f16};

use crate::{Job, calls_of, simulate};

/// Runs `body` with this cuBLAS version and compute capability.
pub(crate) fn on(
    (major, minor): (u8, u8),
    device: (u8, u8),
    body: impl FnOnce(&Simulator, &Stream, &Blas) -> Result<()>,
) {
    let config = Config::new().cublas_version(major, minor).compute_capability(device.0, device.1);
    simulate(config, |sim, ctx| body(sim, &ctx.stream()?, &Blas::new(ctx)?));
}

pub(crate) const HOPPER: (u8, u8) = (9, 0);
pub(crate) const BLACKWELL: (u8, u8) = (10, 0);
pub(crate) const GEFORCE: (u8, u8) = (12, 0);

#[track_caller]
pub(crate) fn assert_names<T>(result: Result<T>, parts: &[&str]) {
    let text = result.err().expect("it should be refused").to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in: {text}");
}

pub(crate) fn count(calls: &[&str], prefix: &str) -> usize {
    calls.iter().filter(|name| name.starts_with(prefix)).count()
}

fn fp8_ones(stream: &Stream) -> Result<Buffer<F8E4M3>> {
    stream.upload(&[F8E4M3::from_f32(1.0); 512])
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}

#[test]
fn a_split_that_loses_the_end_of_k_is_neither_planned_nor_tuned() {
    for (version, k, candidates) in
        [((12, 9), 257, 4), ((13, 7), 257, 4), ((13, 1), 261, 5), ((13, 8), 257, 5)]
    {
        on(version, HOPPER, |_, stream, blas| {
            let (ones, mut d) = (stream.upload(&[1.0_f32; 4 * 264])?, stream.alloc_zeroed(16)?);
            let a = ones.matrix_with(Layout::row_major(4, k).leading_dimension(264))?;
            blas.matmul(stream, Matmul::new(a, a.t(), d.matrix_mut(4, 4)?))?;
            assert_eq!(stream.download(&d)?, [k as f32; 16]);
            let matmul = Matmul::new(a, a.t(), d.matrix_mut(4, 4)?);
            assert_eq!(blas.autotune(stream, &matmul)?.times().len(), candidates);
            Ok(())
        });
    }
}

#[test]
fn a_line_of_two_gibibytes_avoids_algorithm_66() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (ones, mut d) = (stream.upload(&[1.0_f32; 16])?, stream.alloc_zeroed::<f32>(4)?);
        let row = ones.matrix_with(Layout::row_major(1, 4).leading_dimension(1 << 29))?;
        blas.matmul(stream, Matmul::new(row, ones.matrix(4, 4)?, d.matrix_mut(1, 4)?))?;
        assert_eq!(stream.download(&d)?, [4.0; 4]);
        Ok(())
    });
}

#[test]
fn algorithm_66_is_passed_over_where_another_kernel_could_spoil_it() {
    on((12, 9), (10, 0), |_, stream, _| {
        let mut job = Job::new(stream)?;
        job.matmul(stream)?;
        job.check(stream)?;
        let (blas, matmul) = job.fused()?;
        blas.autotune(stream, &matmul)?;
        job.matmul(stream)?;
        job.check(stream)
    });
}

#[test]
fn fp8_takes_any_layout_on_blackwell() {
    on((13, 1), (10, 0), |_, stream, blas| {
        let (ones, mut d) = (fp8_ones(stream)?, stream.alloc_zeroed::<f32>(256)?);
        let a = ones.matrix(16, 16)?;
        blas.matmul(stream, Matmul::new(a, a, d.matrix_mut(16, 16)?))?;
        assert_eq!(stream.download(&d)?, [16.0; 256]);
        Ok(())
    });
}

#[test]
fn a_decode_step_is_right_on_every_profile() {
    for profile in [Profile::Cuda11_0, Profile::Cuda11_8, Profile::Cuda12_4, Profile::Cuda13] {
        simulate(Config::new().profile(profile), |_, ctx| {
            let (stream, blas) = (ctx.stream()?, Blas::new(ctx)?);
            let (x, bias) =
                (stream.upload(&[0.5_f32; 8])?, stream.upload(&[-3.0, -1.0, 0.0, 2.0])?);
            for activation in [None, Some(Activation::Relu), Some(Activation::Gelu)] {
                let mut y = stream.upload(&[1.0_f32; 4])?;
                let (graph, ()) = stream.capture(&ctx.graph_pool(), || {
                    let mut layer =
                        Matmul::new(x.matrix(1, 2)?, x.matrix(2, 4)?, y.matrix_mut(1, 4)?)
                            .bias(&bias)
                            .accumulate(1.0);
                    if let Some(activation) = activation {
                        layer = layer.activation(activation);
                    }
                    blas.matmul(&stream, layer)
                })?;
                stream.replay(&graph)?;
                for (got, sum) in stream.download(&y)?.into_iter().zip([-1.5, 0.5, 1.5, 3.5]) {
                    let want = match activation {
                        None => sum,
                        Some(Activation::Relu) => f64::max(sum, 0.0),
                        Some(_) => gelu(sum),
                    };
                    assert!((f64::from(got) - want).abs() < 1e-6, "{got} is not {want}");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn gelu_keeps_the_precision_of_f64_where_cublaslt_has_none() {
    on((11, 2), (8, 0), |_, stream, blas| {
        let inputs = [-1e300, -30.0, -5.0, -0.3, 0.0, 1e-9, 0.7, 4.0, 1e300];
        let (x, one) = (stream.upload(&inputs)?, stream.upload(&[1.0_f64])?);
        let mut y = stream.alloc_zeroed::<f64>(9)?;
        let matmul = Matmul::new(x.matrix(9, 1)?, one.matrix(1, 1)?, y.matrix_mut(9, 1)?);
        blas.matmul(stream, matmul.activation(Activation::Gelu))?;
        for (got, want) in stream.download(&y)?.into_iter().zip(inputs.map(gelu)) {
            assert!((got - want).abs() <= 1e-12 * want.abs().max(1e-3), "{got} is not {want}");
        }
        Ok(())
    });
}

#[test]
fn a_bias_that_is_applied_apart_rounds_as_the_half_types_do() {
    fn check<T>(
        stream: &Stream,
        blas: &Blas,
        round: fn(f32) -> T,
        widen: fn(T) -> f32,
    ) -> Result<()>
    where
        T: EpilogueInput<T, T, Bias = T>,
    {
        // Ties of bf16 and of f16, both ways, and sums that neither rounds.
        let products = [256.0, 258.0, 2048.0, 2050.0, -3.5, f32::INFINITY, f32::NAN].map(round);
        let (x, ones) = (stream.upload(&products)?, stream.upload(&[round(1.0); 7])?);
        let mut y = stream.alloc_zeroed::<T>(7)?;
        let layer = Matmul::new(ones.matrix(1, 1)?, x.matrix(1, 7)?, y.matrix_mut(1, 7)?);
        blas.matmul(stream, layer.bias(&ones))?;
        for (got, product) in stream.download(&y)?.into_iter().map(widen).zip(products) {
            let want = widen(round(widen(product) + 1.0));
            assert!(got == want || (got.is_nan() && want.is_nan()), "{got} is not {want}");
        }
        Ok(())
    }
    on((12, 4), HOPPER, |_, stream, blas| {
        check(stream, blas, f16::from_f32, f16::to_f32)?;
        check(stream, blas, bf16::from_f32, bf16::to_f32)
    });
}

#[test]
fn a_bias_that_is_applied_apart_costs_one_more_launch_and_only_where_it_must() {
    for (version, launches) in [((11, 11), 1), ((12, 8), 1), ((12, 9), 0)] {
        on(version, HOPPER, |sim, stream, blas| {
            let (x, mut y) = (stream.upload(&[1.0_f32; 8])?, stream.alloc_zeroed::<f32>(2)?);
            let mut step = || {
                let layer = Matmul::new(x.matrix(2, 4)?, x.matrix(4, 1)?, y.matrix_mut(2, 1)?);
                blas.matmul(stream, layer.bias(x.slice(..1)?))
            };
            step()?;
            let calls = calls_of(sim, step)?;
            assert_eq!((count(&calls, "cuLaunch"), calls.len()), (launches, 2 + 2 * launches));
            assert_eq!(stream.download(&y)?, [5.0; 2]);
            Ok(())
        });
    }
}

#[test]
fn fp8_with_one_row_gets_its_bias_or_a_refusal_that_names_the_defect() {
    on((12, 4), HOPPER, |_, stream, blas| {
        let (ones, bias) = (fp8_ones(stream)?, stream.upload(&[bf16::ONE; 16])?);
        let (a, b) = (ones.matrix(1, 16)?, ones.matrix(16, 16)?.t());
        let (mut wide, mut narrow) = (stream.alloc_zeroed::<f32>(16)?, fp8_ones(stream)?);
        blas.matmul(stream, Matmul::new(a, b, wide.matrix_mut(1, 16)?).bias(&bias))?;
        assert_eq!(stream.download(&wide)?, [17.0; 16]);
        let matmul = Matmul::new(a, b, narrow.matrix_mut(1, 16)?).bias(&bias);
        assert_names(blas.matmul(stream, matmul), &["5104822", "12.8.4"]);
        Ok(())
    });
}

#[test]
fn fp8_accumulates_under_gelu() {
    on((12, 3), HOPPER, |_, stream, blas| {
        let (ones, mut d) = (fp8_ones(stream)?, stream.upload(&[f16::ONE; 256])?);
        let a = ones.matrix(16, 16)?;
        let matmul = Matmul::new(a, a.t(), d.matrix_mut(16, 16)?).accumulate(1.0);
        blas.matmul(stream, matmul.activation(Activation::Gelu))?;
        assert_eq!(stream.download(&d)?, [f16::from_f32(17.0); 256]);
        Ok(())
    });
}

#[test]
fn an_fp8_scale_needs_16_bytes_only_where_cublas_demands_them() {
    for (version, is_refused) in [((12, 8), false), ((12, 9), true), ((13, 3), false)] {
        on(version, HOPPER, |_, stream, blas| {
            let (ones, scales) = (fp8_ones(stream)?, stream.upload(&[2.0_f32, 4.0])?);
            let (a, mut d) = (ones.matrix(16, 16)?, stream.alloc_zeroed::<f32>(256)?);
            let matmul = Matmul::new(a, a.t(), d.matrix_mut(16, 16)?)
                .scales(scales.slice(..1)?, scales.slice(1..)?);
            let result = blas.matmul(stream, matmul);
            if is_refused {
                assert_names(result, &["5728938", "13.2.1"]);
            } else {
                result?;
                assert_eq!(stream.download(&d)?, [128.0; 256]);
            }
            Ok(())
        });
    }
}

#[test]
fn each_fp8_rule_is_named() {
    let square = Layout::row_major(16, 16);
    let cases = [
        ((11, 11), (8, 9), square, 0.0, "12.1.3"),
        ((11, 11), HOPPER, square, 1.0, "nonzero beta"),
        ((13, 1), HOPPER, square.t(), 0.0, "a is column-major"),
        ((13, 1), GEFORCE, square.t(), 0.0, "a is column-major"),
        ((13, 1), HOPPER, square.leading_dimension(24), 0.0, "24 bytes apart"),
    ];
    for (version, device, a, beta, part) in cases {
        on(version, device, |_, stream, blas| {
            let (ones, mut d) = (fp8_ones(stream)?, stream.alloc_zeroed::<f32>(256)?);
            let (a, b) = (ones.matrix_with(a)?, ones.matrix(16, 16)?.t());
            let matmul = Matmul::new(a, b, d.matrix_mut(16, 16)?).accumulate(beta);
            assert_names(blas.matmul(stream, matmul), &[part]);
            Ok(())
        });
    }
}

// The next two are captured and never run, so that the simulator need not fill gibibytes.

#[test]
fn a_vector_times_a_vast_matrix_goes_to_cublas() {
    for (version, call) in [((12, 8), "cublasGemmEx"), ((12, 9), "cublasLtMatmul")] {
        on(version, HOPPER, |sim, stream, blas| {
            let layout = Layout::row_major(3, 2).leading_dimension(1 << 30);
            // SAFETY: nothing reads it.
            let vast = unsafe { stream.alloc_uninit::<f16>((1 << 31) + 2) }?;
            let (x, mut y) = (stream.upload(&[f16::ONE; 3])?, stream.alloc_zeroed::<f32>(2)?);
            let matmul =
                Matmul::new(x.matrix(1, 3)?, vast.matrix_with(layout)?, y.matrix_mut(1, 2)?);
            let calls = calls_of(sim, || {
                stream
                    .capture(&stream.context().graph_pool(), || blas.matmul(stream, matmul))
                    .map(drop)
            })?;
            assert!(calls.contains(&call), "{calls:?}");
            Ok(())
        });
    }
}

#[test]
fn gemv_into_outputs_that_are_far_apart_is_cut_up() {
    for (version, gemms) in [((13, 1), 2), ((13, 7), 0)] {
        on(version, HOPPER, |sim, stream, blas| {
            // SAFETY: nothing reads it.
            let mut y = unsafe { stream.alloc_uninit::<f32>((1 << 30) + 1) }?;
            let (a, y) = (stream.upload(&[1.0_f32; 4])?, VectorMut::from(&mut y).step_by(1 << 30)?);
            let (a, x) = (a.matrix(2, 2)?, a.slice(..2)?);
            let calls = calls_of(sim, || {
                stream
                    .capture(&stream.context().graph_pool(), || {
                        blas.gemv(stream, 1.0, a, x, 0.0, y)
                    })
                    .map(drop)
            })?;
            assert_eq!(count(&calls, "cublasSgemm"), gemms);
            Ok(())
        });
    }
}

#[test]
fn a_product_with_millions_of_outputs_is_cut_up() {
    on((13, 6), GEFORCE, |_, stream, blas| {
        const LEN: usize = 3_145_681;
        let (a, mut y) = (stream.upload(&vec![2.0_f32; LEN])?, stream.upload(&vec![1.0_f32; LEN])?);
        blas.gemv(stream, 1.0, a.matrix(LEN, 1)?, a.slice(..1)?, 1.0, &mut y)?;
        assert!(stream.download(&y)?.iter().all(|&y| y == 5.0));
        Ok(())
    });
}

#[test]
fn a_vector_product_that_is_refused_runs_as_a_gemm_or_names_the_defect() {
    on((13, 6), HOPPER, |sim, stream, blas| {
        let (x, mut y) = (stream.upload(&[1.0_f32; 8])?, stream.alloc_zeroed::<f32>(2)?);
        let (a, column) = (x.matrix(2, 4)?, x.matrix(4, 1)?);
        blas.gemv(stream, 1.0, a, x.slice(..4)?, 0.0, &mut y)?;
        blas.matmul(stream, Matmul::new(a, column, y.matrix_mut(2, 1)?).accumulate(1.0))?;
        assert_eq!(stream.download(&y)?, [8.0; 2]);
        sim.inject(refusal("cublasSgemm_v2"));
        assert_names(blas.gemv(stream, 1.0, a, x.slice(..4)?, 0.0, &mut y), &["6435705", "13.6.1"]);
        Ok(())
    });
}

pub(crate) fn refusal(call: &'static str) -> Fault {
    Fault::next(call, CUresult::CUDA_ERROR_UNKNOWN)
        .blas_status(cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED)
}

#[test]
fn what_cublaslt_refuses_to_run_goes_to_cublas() {
    on((13, 1), HOPPER, |sim, stream, _| {
        let mut job = Job::new(stream)?;
        sim.inject(refusal("cublasLtMatmul"));
        job.matmul(stream)?;
        job.check(stream)
    });
}

#[test]
fn a_batch_that_would_be_read_out_of_bounds_runs_one_matrix_at_a_time() {
    let heads = Layout::row_major(4, 4).leading_dimension(12).batched(3, 4);
    let (single, sliding) = (Layout::row_major(4, 4), Layout::row_major(4, 4).batched(3, 4));
    let odd = Layout::row_major(4, 4).batched(3, 17);
    let cases = [
        ((13, 1), GEFORCE, single, 3),
        ((13, 1), GEFORCE, sliding, 3),
        ((13, 1), GEFORCE, heads, 1),
        ((13, 1), HOPPER, single, 1),
        ((13, 7), GEFORCE, single, 1),
        ((11, 2), (8, 0), odd, 3),
        ((11, 11), (8, 0), odd, 1),
    ];
    for (version, device, b, gemms) in cases {
        on(version, device, |sim, stream, blas| {
            let (ones, mut d) = (stream.upload(&[f16::ONE; 64])?, stream.alloc_zeroed::<f32>(48)?);
            let batch = Layout::row_major(4, 4).batched(3, 16);
            let (a, b) = (ones.matrix_with(batch)?, ones.matrix_with(b)?);
            let calls =
                calls_of(sim, || blas.gemm(stream, 1.0, a, b, 0.0, d.matrix_mut_with(batch)?))?;
            assert_eq!(count(&calls, "cublasGemm"), gemms);
            blas.matmul(stream, Matmul::new(a, b, d.matrix_mut_with(batch)?).accumulate(1.0))?;
            assert_eq!(stream.download(&d)?, [8.0; 48]);
            Ok(())
        });
    }
}

#[test]
fn a_batch_takes_a_bias_and_an_addend_on_an_old_version_or_device() {
    for (version, device) in [((11, 6), (8, 0)), ((12, 4), (6, 1))] {
        on(version, device, |_, stream, blas| {
            let (ones, mut d) = (stream.upload(&[1.0_f32; 32])?, stream.alloc_zeroed::<f32>(32)?);
            let pair = Layout::row_major(4, 4).batched(2, 16);
            let a = ones.matrix_with(pair)?;
            let matmul = Matmul::new(a, a, d.matrix_mut_with(pair)?).plus(2.0, a);
            blas.matmul(stream, matmul.bias(ones.slice(..4)?))?;
            assert_eq!(stream.download(&d)?, [7.0; 32]);
            Ok(())
        });
    }
}

#[test]
fn a_product_of_no_depth_scales_the_output_whatever_alpha_is() {
    on((12, 4), HOPPER, |_, stream, blas| {
        let (scalars, mut c) = (stream.upload(&[f32::NAN, 3.0])?, stream.upload(&[1.0_f32; 6])?);
        let (a, b) = (scalars.matrix(2, 0)?, scalars.matrix(0, 3)?);
        blas.gemm(stream, f32::NAN, a, b, 2.0, c.matrix_mut(2, 3)?)?;
        blas.gemm(stream, scalars.slice(..1)?, a, b, scalars.slice(1..)?, c.matrix_mut(2, 3)?)?;
        assert_eq!(stream.download(&c)?, [6.0; 6]);
        Ok(())
    });
}

#[test]
fn integer_products_are_right_and_use_cublaslt_only_where_it_can() {
    let cases = [
        ((12, 9), 1, 4, 1, false),
        ((13, 1), 1, 4, 1, true),
        ((13, 1), 3, 4, 1, false),
        ((13, 1), 1, 3, 1, false),
        ((13, 1), 1, 4, 2, false),
        ((13, 2), 1, 4, 2, true),
    ];
    for (version, alpha, n, batch, uses_lt) in cases {
        on(version, HOPPER, |sim, stream, blas| {
            let (ones, c) = (stream.upload(&[1_i8; 16])?, stream.upload(&[10_i32; 16])?);
            let mut d = stream.alloc_zeroed::<i32>(batch * 4 * n)?;
            let output = d.matrix_mut_with(Layout::row_major(4, n).batched(batch, 4 * n))?;
            let matmul = Matmul::new(ones.matrix(4, 4)?, ones.matrix(n, 4)?.t(), output)
                .alpha(alpha)
                .plus(alpha, c.matrix(4, n)?);
            blas.autotune(stream, &matmul)?;
            let calls = calls_of(sim, || blas.matmul(stream, matmul))?;
            assert_eq!(calls.contains(&"cublasLtMatmul"), uses_lt);
            assert_eq!(stream.download(&d)?, vec![14 * alpha; d.len()]);
            Ok(())
        });
    }
}

#[test]
fn fp8_that_no_route_avoids_a_defect_for_is_refused() {
    on((13, 1), GEFORCE, |_, stream, blas| {
        let (ones, mut d) = (fp8_ones(stream)?, stream.alloc_zeroed::<f32>(512)?);
        let pair = Layout::row_major(16, 16).batched(2, 256);
        let (a, b) = (ones.matrix_with(pair)?, ones.matrix(16, 16)?.t());
        let error = blas.matmul(stream, Matmul::new(a, b, d.matrix_mut_with(pair)?)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_names::<()>(Err(error), &["6040940", "13.6.1"]);
        Ok(())
    });
}
