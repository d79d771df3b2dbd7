//! What cuda-safe costs on the host, against a driver that does nothing. It needs no GPU.
//!
//! These are for profiling and for comparing two commits. `cargo xtask peers` compares the common
//! paths with raw calls and with cudarc.

mod null_cuda;

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use cuda_safe::blas::{AsMatrix, AsMatrixMut, Blas, Matmul};
use cuda_safe::driver::{
    ArgList, Buffer, Context, Dynamic, In, InOut, Kernel, LaunchConfig, Module,
};
use cuda_safe::sys::{self, Cublas, Driver};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const LEN: u32 = 32;

fn main() -> Result {
    // SAFETY: the calls that these benchmarks make succeed and set their outputs. Device memory
    // does not exist, and nothing here downloads it.
    unsafe {
        let resolve = null_cuda::resolve;
        Driver::install(sys::driver::Api::load(resolve))?;
        Cublas::install(sys::cublas::Api::load(resolve), sys::cublaslt::Api::load(resolve))?;
    }
    let context = Context::new(0)?;
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .nresamples(10_000)
        .configure_from_args();
    launches(&mut criterion, &context)?;
    memory(&mut criterion, &context)?;
    blas(&mut criterion, &context)?;
    criterion.final_summary();
    Ok(())
}

fn bench<T>(criterion: &mut Criterion, name: &str, mut once: impl FnMut() -> Result<T>) {
    criterion.bench_function(name, |bencher| bencher.iter(|| once().expect("no call fails")));
}

fn launches(criterion: &mut Criterion, context: &Context) -> Result {
    // SAFETY: this is well-formed PTX.
    let module = unsafe { Module::load(context, include_bytes!("../kernels/axpy.ptx")) }?;
    let typed: Kernel<(f32, In<f32>, InOut<f32>, u32)> = module.kernel("axpy")?;
    let dynamic: Kernel<Dynamic> = module.kernel("axpy")?;
    let (stream, other) = (context.stream()?, context.stream()?);
    let zeros = || stream.alloc_zeroed::<f32>(LEN as usize);
    let (mut x, mut y, config) = (zeros()?, zeros()?, LaunchConfig::new(1, LEN));

    macro_rules! axpy {
        ($stream:expr, $x:expr, $y:expr) => {
            $stream.launch(&typed, black_box(config), black_box((1.0, $x, $y, LEN)))
        };
    }
    bench(criterion, "host/launch", || Ok(axpy!(stream, &x, &mut y)?));
    bench(criterion, "host/launch_twice_swapping_input_and_output", || {
        axpy!(stream, &x, &mut y)?;
        Ok(axpy!(stream, &y, &mut x)?)
    });
    bench(criterion, "host/launch_twice_swapping_streams", || {
        axpy!(stream, &x, &mut y)?;
        Ok(axpy!(other, &x, &mut y)?)
    });
    bench(criterion, "host/launch_with_arg_list", || {
        let mut args = ArgList::new();
        args.push(1.0_f32).push(&x).push(&mut y).push(LEN);
        Ok(stream.launch(&dynamic, black_box(config), black_box(&args))?)
    });

    let weights: Vec<Buffer<f32>> = (0..100).map(|_| Ok(zeros()?)).collect::<Result<_>>()?;
    let (graph, ()) = stream.capture(&context.graph_pool(), || {
        weights.iter().try_for_each(|it| axpy!(stream, it, &mut y))
    })?;
    bench(criterion, "host/replay_with_100_buffers", || Ok(stream.replay(black_box(&graph))?));
    Ok(())
}

fn memory(criterion: &mut Criterion, context: &Context) -> Result {
    let (stream, len) = (context.stream()?, LEN as usize);
    // SAFETY: nothing reads it.
    bench(criterion, "host/alloc_free", || Ok(unsafe { stream.alloc_uninit::<f32>(len) }?));
    let (source, mut target) = (stream.alloc_zeroed::<f32>(len)?, stream.alloc_zeroed(len)?);
    bench(criterion, "host/copy", || Ok(stream.copy(black_box(&source), &mut target)?));
    bench(criterion, "host/record_event", || Ok(stream.record()?));
    Ok(())
}

fn blas(criterion: &mut Criterion, context: &Context) -> Result {
    const SIDE: usize = 64;
    let (stream, blas) = (context.stream()?, Blas::new(context)?);
    let zeros = || stream.alloc_zeroed::<f32>(SIDE * SIDE);
    let (a, b, mut c) = (zeros()?, zeros()?, zeros()?);
    macro_rules! views {
        () => {{
            let [m, n, k] = black_box([SIDE; 3]);
            (a.matrix(m, k)?, b.matrix(k, n)?, c.matrix_mut(m, n)?)
        }};
    }
    bench(criterion, "host/gemm", || {
        let (a, b, c) = views!();
        Ok(blas.gemm(&stream, 1.0, a, b, 0.0, c)?)
    });
    bench(criterion, "host/lt_matmul", || {
        let (a, b, c) = views!();
        Ok(blas.matmul(&stream, Matmul::new(a, b, c))?)
    });
    Ok(())
}
