//! What a safe launch says when its kernel goes wrong. That ends the context, so each test has a process.
//!
//! The simulator fails a process in which a bad access happens, so these also show that none does.

use cuda_driver::{
    ArgList, Dynamic, ErrorKind, In, InOut, Kernel, LaunchConfig, Module, Reaching, Result, Stream,
};
use cuda_nvrtc::{Bundle, Program};

use crate::process::in_own_process;
use crate::support::*;

const PAINT: &str = "namespace art {
    __global__ void paint(int* y, unsigned n) {
        if (threadIdx.x < n) y[threadIdx.x] = 1;
    }
}";

type Paint = Kernel<(InOut<i32>, u32)>;

/// `launch` queues a kernel that fails a check, and the error then has each of `parts`.
fn assert_stops(parts: &[&str], launch: impl FnOnce(&Stream) -> Result<()>) {
    in_own_process(|| {
        let stream = context().stream()?;
        let bystander = stream.upload(&[1])?;
        launch(&stream)?;
        for error in [stream.synchronize().unwrap_err(), stream.download(&bystander).unwrap_err()] {
            assert!(error.is_fatal() && error.kind() == ErrorKind::Fault, "{error}");
            parts.iter().for_each(|part| assert_contains(&error, part));
        }
        Ok(())
    });
}

/// Runs one thread of `void k(int* x, int i)` on four elements.
fn assert_indexing_stops(parts: &[&str], source: &str, index: i32) {
    assert_stops(parts, |stream| {
        let kernel: Kernel<(InOut<i32>, i32)> = uncached(source).kernel(stream.context(), "k")?;
        let config = LaunchConfig::new(1, 1).shared_memory(8);
        stream.launch(&kernel, config, (&mut stream.alloc_zeroed(4)?, index))
    });
}

/// The view is the middle of its buffer, so only the launch can tell that the last write is bad.
fn overpaint(stream: &Stream, paint: &Paint) -> Result<()> {
    let mut y = stream.alloc_zeroed(8)?;
    stream.launch(paint, paint.cover(3)?, (y.slice_mut(1..3)?, 3))
}

const OVERPAINTED: &str = "kernel `art::paint` tried to write argument 1 (`y`) out of bounds: the \
    length is 2 but the index is 2. This was thread (2, 0, 0) of block (0, 0, 0) at program.cu:3.";

#[test]
fn faulting_past_a_view_names_the_kernel_the_argument_the_index_the_thread_and_the_line() {
    assert_stops(&[OVERPAINTED], |stream| {
        overpaint(stream, &uncached(PAINT).kernel(stream.context(), "art::paint")?)
    });
}

#[test]
fn faulting_in_a_stored_bundle_says_the_same() {
    assert_stops(&[OVERPAINTED], |stream| {
        let bytes = uncached(PAINT).bundle(&["sm_75"])?.to_bytes();
        // SAFETY: `to_bytes` wrote these.
        let bundle = unsafe { Bundle::from_bytes(&bytes) }?;
        overpaint(stream, &bundle.kernel(stream.context(), "art::paint")?)
    });
}

#[test]
fn faulting_in_a_replay_says_the_same_after_its_kernel_is_dropped() {
    assert_stops(&[OVERPAINTED], |stream| {
        let paint = uncached(PAINT).kernel(stream.context(), "art::paint")?;
        let pool = stream.context().graph_pool();
        let (graph, ()) = stream.capture(&pool, || overpaint(stream, &paint))?;
        drop(paint);
        stream.replay(&graph)?;
        // The graph is still alive when its kernel fails.
        _ = stream.synchronize();
        Ok(())
    });
}

#[test]
fn faulting_in_a_dynamic_launch_says_the_same() {
    assert_stops(&[OVERPAINTED], |stream| {
        let paint: Kernel<Dynamic> = uncached(PAINT).kernel(stream.context(), "art::paint")?;
        let (mut y, mut args) = (stream.alloc_zeroed::<i32>(8)?, ArgList::new());
        args.push(y.slice_mut(..2)?).push(3_u32);
        stream.launch(&paint, paint.cover(3)?, &args)
    });
}

#[test]
fn faulting_by_a_write_through_in_is_stopped_in_plain_ptx() {
    assert_stops(&["tried to write argument 1, which it may only read"], |stream| {
        let compiled = uncached(r#"extern "C" __global__ void k(int* x) { *x = 1; }"#)
            .compile("compute_75")?;
        let module = Module::from_ptx(stream.context(), compiled.ptx())?;
        let kernel: Kernel<(In<i32>,)> = module.kernel("k")?;
        stream.launch(&kernel, LaunchConfig::new(1, 1), (&stream.upload(&[0])?,))
    });
}

#[test]
fn faulting_in_a_header_with_an_accent_names_it() {
    assert_stops(&["índex é.cuh:2", "the length is 4 but the index is -1"], |stream| {
        let header = "__device__ void bump(int* x) {\n atomicAdd(x - 1, 1); }";
        let source = "#include \"índex é.cuh\"\n__global__ void k(int* x) { bump(x); }";
        let program = Program::new(source).header("índex é.cuh", header);
        let kernel: Kernel<(InOut<i32>,)> = program.kernel(stream.context(), "k")?;
        stream.launch(&kernel, LaunchConfig::new(1, 1), (&mut stream.alloc_zeroed(4)?,))
    });
}

#[test]
fn faulting_on_a_null_pointer_gives_no_length() {
    assert_stops(&["the length is 0 but the index is 0"], |stream| {
        let paint: Paint = uncached(PAINT).kernel(stream.context(), "art::paint")?;
        stream.launch(&paint, paint.cover(1)?, (None::<&mut cuda_driver::Buffer<i32>>, 1))
    });
}

#[test]
fn faulting_past_a_shared_array_names_it() {
    let source = "__global__ void k(int* x, int i) {
        __shared__ volatile int tile[4]; tile[i] = 1; __syncthreads(); *x = tile[0]; }";
    assert_indexing_stops(
        &["tile` out of bounds: it has 16 bytes, and the offset is 16"],
        source,
        4,
    );
}

#[test]
fn faulting_past_dynamic_shared_memory_gives_the_launch_s_size() {
    let source = "__global__ void k(int* x, int i) { extern __shared__ int tile[]; tile[i] = *x; }";
    assert_indexing_stops(&["dynamic shared memory out of bounds: it has 8 bytes"], source, 2);
}

#[test]
fn faulting_past_a_variable_names_it() {
    let source = "__device__ int table[3]; __global__ void k(int* x, int i) { *x = table[i]; }";
    assert_indexing_stops(&["tried to read the variable `table` out of bounds"], source, 3);
}

#[test]
fn faulting_by_an_assertion_quotes_it() {
    let source =
        "#include <cassert>\n__global__ void k(int* x, int i) { assert(i < 4); x[i] = 1; }";
    assert_indexing_stops(&["failed the assertion `i < 4`", "program.cu:2"], source, 4);
}

#[test]
fn faulting_on_a_page_that_was_declared_for_reading_advises_reaching() {
    assert_stops(&["tried to write 4 bytes at 0x", "`Reaching`"], |stream| {
        let program = uncached("__global__ void k(int* const* pages) { **pages = 1; }");
        let kernel: Kernel<(In<u64>,)> = program.kernel(stream.context(), "k")?;
        let page = stream.upload(&[0])?;
        let table = stream.upload(&[page.as_raw()])?;
        stream.launch(&kernel, LaunchConfig::new(1, 1), Reaching((&table,), &page))
    });
}

/// On a GPU, this and the next show that the lanes which wait for a failing one do not hang.
#[test]
fn faulting_in_one_lane_before_a_shuffle_and_a_barrier_ends_the_kernel() {
    assert_stops(&["thread (63, 0, 0)"], |stream| {
        let source = "__global__ void k(int* x) {
            int sum = __shfl_xor_sync(~0u, x[threadIdx.x], 1); __syncthreads();
            if (threadIdx.x == 0) x[0] = sum; }";
        let kernel: Kernel<(InOut<i32>,)> = uncached(source).kernel(stream.context(), "k")?;
        stream.launch(&kernel, LaunchConfig::new(1, 64), (&mut stream.alloc_zeroed(63)?,))
    });
}

#[test]
fn faulting_in_every_thread_at_once_gives_one_whole_record() {
    in_own_process(|| {
        let stream = context().stream()?;
        let source = "__global__ void k(int* x) { x[1 + blockIdx.x * 1000 + threadIdx.x] = 1; }";
        let kernel: Kernel<(InOut<i32>,)> = uncached(source).kernel(stream.context(), "k")?;
        stream.launch(&kernel, LaunchConfig::new(512, 128), (&mut stream.alloc_zeroed(1)?,))?;
        let text = stream.synchronize().unwrap_err().to_string();
        let after = |part: &str| {
            let digits = text.split_once(part).expect(&text).1;
            digits.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse::<u32>().unwrap()
        };
        assert_eq!(after("index is "), 1 + after("block (") * 1000 + after("thread ("), "{text}");
        Ok(())
    });
}
