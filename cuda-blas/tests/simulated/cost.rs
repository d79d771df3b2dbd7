//! What a routine costs the host.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cuda_blas::{AsMatrix, AsMatrixMut, Layout as Lines, Matmul, Result};
use cuda_driver::Context;
use cuda_sim::{Config, Resource, Simulator};

use crate::{Job, calls_of, simulate};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + usize::from(!cuda_sim::in_call()));
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn without_allocating(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = ALLOCATIONS.get();
    work()?;
    assert_eq!(ALLOCATIONS.get(), before);
    Ok(())
}

#[test]
fn a_steady_gemm_is_the_context_check_and_one_call() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let mut job = Job::new(&stream)?;
        job.gemm(&stream)?;
        let calls = calls_of(sim, || without_allocating(|| job.gemm(&stream)))?;
        assert_eq!(calls, ["cuCtxGetCurrent", "cublasSgemm_v2"]);
        job.check(&stream)
    });
}

#[test]
fn a_steady_matmul_is_the_context_check_and_one_call() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let mut job = Job::new(&stream)?;
        job.matmul(&stream)?;
        let calls = calls_of(sim, || without_allocating(|| job.matmul(&stream)))?;
        assert_eq!(calls, ["cuCtxGetCurrent", "cublasLtMatmul"]);
        job.check(&stream)
    });
}

#[test]
fn matmul_plans_once_for_each_form_alignment_and_setting() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let Job { mut blas, ones, mut output } = Job::new(&stream)?;
        let mut searches = |blas: &cuda_blas::Blas, offset: usize| -> Result<bool> {
            let a = ones.slice(offset..)?.matrix(4, 4)?;
            let matmul = Matmul::new(a, a, output.matrix_mut(4, 4)?);
            let calls = calls_of(sim, || blas.matmul(&stream, matmul))?;
            assert_eq!(stream.download(output.slice(..16)?)?, [4.0; 16]);
            Ok(calls != ["cuCtxGetCurrent", "cublasLtMatmul"])
        };
        for (offset, is_new) in [(0, true), (4, false), (1, true), (0, false), (3, false)] {
            assert_eq!(searches(&blas, offset)?, is_new, "offset {offset}");
        }
        blas.allow_tf32(true);
        assert!(searches(&blas, 0)?);
        blas.set_workspace_size(0)?;
        assert!(searches(&blas, 0)? && !searches(&blas, 0)?);
        Ok(())
    });
}

/// Runs `forms` products of this depth in turn, and counts the plans that each round makes.
fn plans_made(sim: &Simulator, ctx: &Context, forms: usize, k: usize) -> Result<[usize; 3]> {
    let stream = ctx.stream()?;
    let Job { blas, ones, mut output } = Job::new(&stream)?;
    let mut round = || {
        let calls = calls_of(sim, || {
            // The forms differ in the leading dimension of one row, so each is quick to compute.
            (1..=forms).try_for_each(|leading| {
                let a = ones.matrix_with(Lines::row_major(1, k).leading_dimension(leading))?;
                blas.matmul(&stream, Matmul::new(a, ones.matrix(k, 1)?, output.matrix_mut(1, 1)?))?;
                stream.synchronize()
            })
        })?;
        Ok::<_, cuda_blas::Error>(
            calls.iter().filter(|name| name.ends_with("MatmulDescCreate")).count(),
        )
    };
    let made = [round()?, round()?, round()?];
    let kept = forms.min(if k == 0 { 64 } else { 8192 });
    assert_eq!(sim.ledger().count(Resource::BlasDescriptor), kept * 5);
    Ok(made)
}

#[test]
fn matmul_plans_hundreds_of_forms_once_each() {
    simulate(Config::new(), |sim, ctx| {
        assert_eq!(plans_made(sim, ctx, 300, 1)?, [300, 0, 0]);
        Ok(())
    });
}

#[test]
fn a_cycle_just_past_the_bound_on_plans_mostly_hits() {
    for (forms, k) in [(8192 + 8, 1), (64 + 1, 0)] {
        simulate(Config::new(), |sim, ctx| {
            let [first, second, third] = plans_made(sim, ctx, forms, k)?;
            assert!(first == forms && second.max(third) <= 32, "{first} {second} {third}");
            Ok(())
        });
    }
}

#[test]
fn an_empty_output_makes_no_call() {
    simulate(Config::new(), |sim, ctx| {
        let stream = ctx.stream()?;
        let Job { blas, ones, mut output } = Job::new(&stream)?;
        let calls = calls_of(sim, || {
            let (a, b) = (ones.matrix(0, 3)?, ones.matrix(3, 2)?);
            blas.gemm(&stream, 1.0, a, b, 0.0, output.matrix_mut(0, 2)?)?;
            blas.scal(&stream, 2.0, output.slice_mut(..0)?)
        })?;
        assert!(calls.is_empty(), "{calls:?}");
        Ok(())
    });
}

#[test]
fn a_group_is_one_call_where_cublas_has_one() {
    for (version, split, expected) in [
        ((12, 5), 3, &["cublasGemmGroupedBatchedEx"][..]),
        ((12, 4), 4, &["cublasGemmBatchedEx"]),
        ((12, 4), 3, &["cublasSgemm_v2"; 2]),
    ] {
        simulate(Config::new().cublas_version(version.0, version.1), |sim, ctx| {
            let stream = ctx.stream()?;
            let mut job = Job::new(&stream)?;
            let (x, (top, bottom)) =
                (job.ones.matrix(8, 8)?, job.output.matrix_mut(8, 8)?.split_at_row(split)?);
            let products = [(x.slice(..split, ..)?, x, top), (x.slice(split.., ..)?, x, bottom)];
            let mut calls = calls_of(sim, || job.blas.gemm_grouped(&stream, 1.0, 0.0, products))?;
            calls.retain(|name| name.contains("emm"));
            assert_eq!(calls, expected);
            job.check(&stream)
        });
    }
}

#[test]
fn complex_routines_copy_nothing_when_all_is_in_one_order() {
    use cuda_blas::{Blas, Complex, Side, Triangle::Lower};
    simulate(Config::new(), |sim, ctx| {
        let (s, blas, one) = (&ctx.stream()?, Blas::new(ctx)?, Complex::<f32>::ONE);
        let (x, mut y) = (s.upload(&[one; 4])?, s.upload(&[one; 4])?);
        for layout in [Lines::row_major(2, 2), Lines::column_major(2, 2)] {
            let (a, mut c) = (x.matrix_with(layout)?, y.matrix_mut_with(layout)?);
            let calls = calls_of(sim, || {
                blas.gemm(s, one, a.h(), a.h(), one, c.view_mut())?;
                blas.gemv(s, one, a.h(), a.row(0)?, one, c.view_mut().row(0)?)?;
                blas.hemv(s, Lower, one, a, a.row(0)?, one, c.view_mut().row(0)?)?;
                blas.hemm(s, Side::Left, Lower, one, a, a, one, c.view_mut())?;
                blas.herk(s, Lower, 1.0, a, 1.0, c.view_mut())?;
                blas.herk(s, Lower, 1.0, a.h(), 1.0, c)
            })?;
            assert!(!calls.contains(&"cublasCgeam"), "{calls:?}");
        }
        Ok(())
    });
}
