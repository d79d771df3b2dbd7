//! Launches that are right, and those that are refused before they start.

use cuda_driver::{
    ArgList, Dynamic, Error, ErrorKind, In, InOut, Kernel, LaunchConfig, Reaching, Result,
    Signature,
};
use cuda_nvrtc::{Cache, Program};

use crate::support::*;

fn kernel<S: Signature>(source: &str) -> Result<Kernel<S>> {
    uncached(source).kernel(&context(), "k")
}

fn one() -> LaunchConfig {
    LaunchConfig::new(1, 1)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, part: &str) {
    let error: Error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_contains(error, part);
}

#[test]
fn a_length_fits_any_integer_that_can_hold_it() -> Result<()> {
    let k: Kernel<(InOut<i64>, u32, i32)> =
        kernel("__global__ void k(long long* x, unsigned a, int b) { *x = (long long)a + b; }")?;
    let stream = context().stream()?;
    let mut x = stream.alloc_zeroed(1)?;
    stream.launch(&k, one(), (&mut x, u32::MAX as usize, 2_usize))?;
    assert_eq!(stream.download(&x)?, [(1 << 32) + 1]);
    for (outcome, part) in [
        (stream.launch(&k, one(), (&mut x, 1_usize << 32, 0)), "argument 2 (`a`) is 4294967296"),
        (stream.launch(&k, one(), (&mut x, 0, 1_usize << 31)), "does not fit its `i32`"),
        (stream.launch(&k, one(), (&mut x, -1, 0)), "is -1"),
    ] {
        assert_refused(outcome, ErrorKind::InvalidArgument, part);
    }
    Ok(())
}

#[test]
fn a_bool_is_zero_or_one() -> Result<()> {
    let source = "__global__ void k(bool a, int* x) { *x = !a; }";
    let (typed, dynamic) = (kernel::<(u8, InOut<i32>)>(source)?, kernel::<Dynamic>(source)?);
    let stream = context().stream()?;
    let mut x = stream.alloc_zeroed(1)?;
    stream.launch(&typed, one(), (0, &mut x))?;
    assert_refused(stream.launch(&typed, one(), (2, &mut x)), ErrorKind::InvalidArgument, "`bool`");
    let mut args = ArgList::new();
    args.push(2_u8).push(&mut x);
    assert_refused(stream.launch(&dynamic, one(), &args), ErrorKind::InvalidArgument, "`bool`");
    drop(args);
    assert_eq!(stream.download(&x)?, [1]);
    Ok(())
}

#[test]
fn a_view_that_is_misaligned_for_its_type_is_refused_and_the_context_lives() -> Result<()> {
    let k: Kernel<(InOut<[f32; 4]>,)> =
        kernel("__global__ void k(float4* x) { *x = make_float4(1, 2, 3, 4); }")?;
    let stream = context().stream()?;
    let mut x = stream.alloc_zeroed::<f32>(8)?;
    let outcome = stream.launch(&k, one(), (x.slice_mut(1..5)?.cast()?,));
    assert_refused(outcome, ErrorKind::InvalidArgument, "a multiple of 16 bytes");
    stream.launch(&k, one(), (x.slice_mut(4..)?.cast()?,))?;
    assert_eq!(stream.download(&x)?, [0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn cover_never_rounds_a_count_up_past_its_type() -> Result<()> {
    let (odd, even): (Kernel<()>, Kernel<()>) = (
        kernel("__global__ void __launch_bounds__(192) k() {}")?,
        kernel("__global__ void k() {}")?,
    );
    for count in [u64::from(u32::MAX), i32::MAX as u64] {
        assert_refused(odd.cover(count), ErrorKind::InvalidArgument, "wraps");
        assert_eq!(u64::from(even.cover(count)?.grid().x) * 256, count + 1);
    }
    assert_eq!(odd.cover(5_000_000_000_u64)?.grid().x, 26_041_667);
    Ok(())
}

#[test]
fn cover_takes_three_dimensions_and_an_empty_grid_does_nothing() -> Result<()> {
    let k: Kernel<(InOut<u32>, u32, u32)> = kernel(
        "__global__ void k(unsigned* cells, unsigned width, unsigned height) {
            unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
            unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
            if (x < width && y < height) cells[(z * height + y) * width + x] += 1;
        }",
    )?;
    let stream = context().stream()?;
    let mut cells = stream.alloc_zeroed(33 * 9 * 2)?;
    for config in [k.cover((33, 9, 2))?, k.cover((33, 9))?, k.cover(0)?, k.cover((33, 0))?] {
        stream.launch(&k, config, (&mut cells, 33, 9))?;
    }
    assert_eq!(stream.download(&cells)?, [[2; 33 * 9], [1; 33 * 9]].concat());
    Ok(())
}

#[test]
fn cover_gives_the_block_that_a_kernel_requires_and_another_is_refused() -> Result<()> {
    let ptx =
        ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() .reqntid 512 { ret; }";
    let k: Kernel<()> = cuda_driver::Module::from_ptx(&context(), ptx)?.kernel("k")?;
    let (stream, config) = (context().stream()?, k.cover(1025)?);
    assert_eq!((config.grid().x, config.block().x), (3, 512));
    stream.launch(&k, config, ())?;
    let outcome = stream.launch(&k, LaunchConfig::new(1, 128), ());
    assert_refused(outcome, ErrorKind::InvalidArgument, "512");
    stream.synchronize()
}

#[test]
fn launches_that_use_a_variable_are_ordered_and_share_it_with_unchecked_ones() -> Result<()> {
    let ctx = context();
    let (first, second) = (ctx.stream()?, ctx.stream()?);
    let program = uncached(
        "__device__ int v = 1; __global__ void put() { v += 6; } __global__ void get(int* x) { *x = v; }",
    );
    let (put, get): (Kernel<()>, Kernel<(InOut<i32>,)>) =
        (program.kernel(&ctx, "put")?, program.kernel(&ctx, "get")?);
    let mut x = second.alloc_zeroed(2)?;
    first.launch(&put, one(), ())?;
    second.launch(&get, one(), (x.slice_mut(..1)?,))?;
    first.launch(&put, one(), ())?;
    // SAFETY: it reads the variable and writes one element.
    unsafe { second.launch_unchecked(&get, one(), (x.slice_mut(1..)?,)) }?;
    assert_eq!(second.download(&x)?, [7, 13]);
    assert_eq!(first.download(&program.module(&ctx)?.global::<i32>("v")?)?, [13]);
    Ok(())
}

#[test]
fn a_kernel_reaches_the_pages_that_its_launch_declares_in_a_replay_too() -> Result<()> {
    let k: Kernel<(In<u64>,)> =
        kernel("__global__ void k(int* const* pages) { pages[0][1] += pages[1][0]; }")?;
    let stream = context().stream()?;
    let (mut sum, step) = (stream.upload(&[0, 10])?, stream.upload(&[3])?);
    let table = stream.upload(&[sum.as_raw(), step.as_raw()])?;
    let mut launch = || stream.launch(&k, one(), Reaching((&table,), (&mut sum, &step)));
    launch()?;
    let (graph, ()) = stream.capture(&context().graph_pool(), launch)?;
    drop((k, step, table));
    (0..2).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(stream.download(&sum)?, [0, 19]);
    Ok(())
}

#[test]
fn what_cannot_be_checked_is_refused_with_its_line_and_runs_unchecked() -> Result<()> {
    let k: Kernel<(InOut<i32>, i32)> = kernel(
        "__device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        __global__ void k(int* x, int n) { *x = fib(n); }",
    )?;
    let stream = context().stream()?;
    let mut x = stream.alloc_zeroed(1)?;
    for part in ["recurs", "program.cu:1", "launch_unchecked"] {
        assert_refused(stream.launch(&k, one(), (&mut x, 5)), ErrorKind::Unsupported, part);
    }
    assert_eq!(stream.download(&x)?, [0]);
    // SAFETY: it writes one element, and five calls fit the stack.
    unsafe { stream.launch_unchecked(&k, one(), (&mut x, 5)) }?;
    assert_eq!(stream.download(&x)?, [5]);
    Ok(())
}

#[test]
fn a_kernel_is_checked_through_the_units_that_are_linked_with_it() {
    let program = uncached("__device__ void put(int*); __global__ void k(int* x) { put(x); }")
        .link(Program::new("__device__ int nine = 9; __device__ void put(int* x) { *x = nine; }"));
    assert_eq!(result_of(&program, &context(), "k"), 9);
}

#[test]
fn a_source_whose_name_the_assembler_cannot_read_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(if cfg!(unix) { "a \"quoted\" name.cu" } else { "a name.cu" });
    std::fs::write(&path, "__global__ void k(int* x) { *x = 3; }").unwrap();
    assert_eq!(result_of(&Program::from_file(path).cache(Cache::off()), &context(), "k"), 3);
}

#[test]
fn source_lines_name_no_folder_of_the_machine() {
    let source = "#include <cuda_fp16.h>\n#line 7 \"généré.py\"\n__global__ void k(half* x) { *x = hsin(*x); }";
    let compiled = uncached(source).compile("sm_80").unwrap();
    let lines = compiled.ptx().lines().filter(|line| line.trim_start().starts_with(".file"));
    let names: Vec<_> = lines.map(|line| line.split('"').nth(1).unwrap()).collect();
    assert_eq!(names[0], r"g\303\251n\303\251r\303\251.py");
    assert!(names[1..].iter().all(|name| name.starts_with("cuda/include/")), "{names:?}");
}
