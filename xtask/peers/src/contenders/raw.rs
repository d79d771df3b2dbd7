//! Bare calls through cuda-sys: no checks and no ordering. What they create lives until exit.

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::ptr::{self, null_mut};

use anyhow::{Context, Result, ensure};
use cuda_safe::sys::cublas::cublasComputeType_t as Compute;
use cuda_safe::sys::cublas::{cublasOperation_t, cudaDataType};
use cuda_safe::sys::cublaslt::cublasLtMatmulHeuristicResult_t;
use cuda_safe::sys::driver::{
    Api, CUdeviceptr, CUfunction, CUmemPool_attribute, CUstream, CUstreamCaptureMode,
};
use cuda_safe::sys::nccl::{ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use cuda_safe::sys::{Cublas, Driver, Nccl};

use super::{ADD, AXPY, Contender, LEN, OUTPUT_LENS, Operation, SHAPE, SIDE, WEIGHTS};

const BYTES: usize = LEN * size_of::<f32>();

/// Calls a function of a table, and returns early unless its status is zero.
macro_rules! call {
    ($api:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let status = $api.$name.get()?($($arg),*).0;
        ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
}

/// Lets an operation take the libraries' handles to another thread.
struct Sendable<T>(T);

// SAFETY: the handles belong to no thread.
unsafe impl<T> Send for Sendable<T> {}

impl<T> Sendable<T> {
    /// A closure that named the field would capture the field alone.
    fn get(&self) -> &T {
        &self.0
    }
}

#[derive(Clone, Copy)]
pub struct Raw {
    api: &'static Api,
    axpy: CUfunction,
    weights: CUdeviceptr,
}

impl Raw {
    /// Makes the device's primary context current on this thread.
    pub fn new() -> Result<Self> {
        let api = Driver::get()?.api();
        let (mut device, mut context) = (0, null_mut());
        let mut raw = Self { api, axpy: null_mut(), weights: 0 };
        // SAFETY: the outputs are valid, and each handle is made first.
        unsafe {
            call!(api, cuInit(0));
            call!(api, cuDeviceGet(&mut device, 0));
            call!(api, cuDevicePrimaryCtxRetain(&mut context, device));
            call!(api, cuCtxSetCurrent(context));
        }
        raw.axpy = raw.function(AXPY, c"axpy")?;
        raw.weights = raw.filled(raw.stream()?, LEN, 1.0)?;
        Ok(raw)
    }

    fn function(&self, ptx: &str, name: &CStr) -> Result<CUfunction> {
        let (ptx, mut module, mut function) = (CString::new(ptx)?, null_mut(), null_mut());
        // SAFETY: the outputs are valid and the texts are terminated.
        unsafe {
            call!(self.api, cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
            call!(self.api, cuModuleGetFunction(&mut function, module, name.as_ptr()));
        }
        Ok(function)
    }

    fn weights(&self, stream: CUstream, count: usize) -> Result<Vec<CUdeviceptr>> {
        (0..count).map(|_| self.filled(stream, LEN, 1.0)).collect()
    }

    fn stream(&self) -> Result<CUstream> {
        const NON_BLOCKING: u32 = 1;
        let mut stream = null_mut();
        // SAFETY: the output is valid.
        unsafe { call!(self.api, cuStreamCreate(&mut stream, NON_BLOCKING)) };
        Ok(stream)
    }

    fn filled(&self, stream: CUstream, len: usize, value: f32) -> Result<CUdeviceptr> {
        let mut address = 0;
        // SAFETY: the output is valid, the stream is live, and the fill is within the allocation.
        unsafe {
            call!(self.api, cuMemAlloc_v2(&mut address, len * size_of::<f32>()));
            call!(self.api, cuMemsetD32Async(address, value.to_bits(), len, stream));
            call!(self.api, cuStreamSynchronize(stream));
        }
        Ok(address)
    }

    /// `a`, `b` and `c`.
    fn matrices(&self, stream: CUstream) -> Result<[*mut c_void; 3]> {
        let zeros = || self.filled(stream, SIDE * SIDE, 0.0);
        Ok([zeros()?, zeros()?, zeros()?].map(|it| ptr::without_provenance_mut(it as usize)))
    }

    #[inline(always)]
    fn launch_on(&self, stream: CUstream, output: CUdeviceptr) -> Result<()> {
        let (raw, stream, output) = (black_box(self), black_box(stream), black_box(output));
        let n = black_box(LEN as u32);
        let mut params = [param(&1.0_f32), param(&raw.weights), param(&output), param(&n)];
        let (f, params) = (raw.axpy, params.as_mut_ptr());
        // SAFETY: these are the kernel's parameters, and it touches `n` elements of each buffer.
        unsafe {
            call!(raw.api, cuLaunchKernel(f, 1, 1, 1, n, 1, 1, 0, stream, params, null_mut()))
        };
        Ok(())
    }
}

fn param<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// An operation on `handles`.
fn operation<T: 'static>(
    handles: T,
    once: impl Fn(&T) -> Result<()> + Send + 'static,
) -> Operation {
    let handles = Sendable(handles);
    Operation::new(move || once(handles.get()))
}

impl Contender for Raw {
    fn launch(&self) -> Result<Operation> {
        let stream = self.stream()?;
        let output = self.filled(stream, LEN, 0.0)?;
        let launch =
            operation((*self, stream), move |(raw, stream)| raw.launch_on(*stream, output));
        Ok(launch.writing(output))
    }

    fn eager(&self) -> Result<Operation> {
        let (api, stream) = (self.api, self.stream()?);
        let (weights, mut first) = (self.weights(stream, WEIGHTS)?, 0);
        // SAFETY: the output is valid, the stream is live, and the fill is within the allocation.
        unsafe {
            call!(api, cuMemAllocAsync(&mut first, BYTES, stream));
            call!(api, cuMemsetD32Async(first, 0, LEN, stream));
        }
        let handles = Sendable((self.function(ADD, c"add")?, stream));
        let once = move |input: &mut CUdeviceptr, run: usize| {
            let (&(add, stream), n) = (black_box(handles.get()), black_box(LEN as u32));
            let (weights, len) = (&weights[run % WEIGHTS], OUTPUT_LENS[run % OUTPUT_LENS.len()]);
            let mut output = 0;
            // SAFETY: these are the kernel's parameters, and it touches `n` elements of each buffer.
            unsafe {
                call!(api, cuMemAllocAsync(&mut output, len * size_of::<f32>(), stream));
                let mut params = [param(input), param(weights), param(&output), param(&n)];
                let params = params.as_mut_ptr();
                call!(api, cuLaunchKernel(add, 1, 1, 1, n, 1, 1, 0, stream, params, null_mut()));
                call!(api, cuMemFreeAsync(*input, stream));
            }
            *input = output;
            Ok(())
        };
        Ok(Operation::with_state(first, once, |&input| Some(input)))
    }

    fn small_upload(&self) -> Result<Operation> {
        let (api, stream) = (self.api, self.stream()?);
        let output = self.filled(stream, LEN, 1.0)?;
        // SAFETY: the stream is live, and the fill is within the allocation.
        unsafe { call!(api, cuMemsetD32Async(output, 0, SHAPE.len(), stream)) };
        let upload = operation(stream, move |&stream| {
            let (source, bytes) = (black_box(&SHAPE).as_ptr().cast(), size_of_val(&SHAPE));
            // SAFETY: the source is a constant, and both sides have this many bytes.
            unsafe { call!(api, cuMemcpyHtoDAsync_v2(output, source, bytes, black_box(stream))) };
            Ok(())
        });
        Ok(upload.writing(output))
    }

    fn replay(&self, kernels: u32) -> Result<Operation> {
        let (api, stream) = (self.api, self.stream()?);
        let weights = self.weights(stream, kernels as usize)?;
        let output = self.filled(stream, LEN, 0.0)?;
        let (mut template, mut graph) = (null_mut(), null_mut());
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live and the outputs are valid.
        unsafe {
            call!(api, cuStreamBeginCapture_v2(stream, mode));
            weights
                .iter()
                .try_for_each(|&weights| Self { weights, ..*self }.launch_on(stream, output))?;
            call!(api, cuStreamEndCapture(stream, &mut template));
            call!(api, cuGraphInstantiateWithFlags(&mut graph, template, 0));
        }
        let replay = operation((graph, stream), move |&(graph, stream)| {
            // SAFETY: the graph and all that it uses are live.
            unsafe { call!(api, cuGraphLaunch(black_box(graph), stream)) };
            Ok(())
        });
        Ok(replay.writing(output))
    }

    fn alloc_free(&self) -> Result<Operation> {
        let api = self.api;
        Ok(operation(self.stream()?, move |&stream| {
            let (stream, mut address) = (black_box(stream), 0);
            // SAFETY: the output is valid, the stream is live, and nothing uses the memory.
            unsafe {
                call!(api, cuMemAllocAsync(&mut address, black_box(BYTES), stream));
                call!(api, cuMemFreeAsync(black_box(address), stream));
            }
            Ok(())
        }))
    }

    fn gemm(&self) -> Result<Operation> {
        let (api, stream, mut handle) = (Cublas::get()?.api(), self.stream()?, null_mut());
        // SAFETY: the output is valid and the stream is live.
        unsafe {
            call!(api, cublasCreate_v2(&mut handle));
            call!(api, cublasSetStream_v2(handle, stream));
        }
        Ok(operation((handle, self.matrices(stream)?), move |handles| {
            let (&(handle, [a, b, c]), [m, n, k]) =
                (black_box(handles), black_box([SIDE as i32; 3]));
            let (op, a, b, c) = (cublasOperation_t::CUBLAS_OP_N, a.cast(), b.cast(), c.cast());
            // SAFETY: the matrices have these shapes.
            unsafe {
                call!(api, cublasSgemm_v2(handle, op, op, m, n, k, &1.0, a, m, b, k, &0.0, c, m))
            };
            Ok(())
        }))
    }

    fn lt_matmul(&self) -> Result<Operation> {
        let (api, stream) = (Cublas::get()?.lt(), self.stream()?);
        let (mut lt, mut op, mut square, mut wish) =
            (null_mut(), null_mut(), null_mut(), null_mut());
        let (mut best, mut count) = (cublasLtMatmulHeuristicResult_t::default(), 0);
        let (float, side) = (cudaDataType::CUDA_R_32F, SIDE as u64);
        // SAFETY: the outputs are valid, and each handle is made before its use.
        unsafe {
            call!(api, cublasLtCreate(&mut lt));
            call!(api, cublasLtMatmulDescCreate(&mut op, Compute::CUBLAS_COMPUTE_32F, float));
            call!(api, cublasLtMatrixLayoutCreate(&mut square, float, side, side, side as i64));
            call!(api, cublasLtMatmulPreferenceCreate(&mut wish));
            call!(
                api,
                cublasLtMatmulAlgoGetHeuristic(
                    lt, op, square, square, square, square, wish, 1, &mut best, &mut count
                )
            );
        }
        ensure!(count == 1, "cuBLASLt found no algorithm");
        Ok(operation((lt, op, square, self.matrices(stream)?, stream), move |handles| {
            let &(lt, op, square, [a, b, c], stream) = black_box(handles);
            let [one, zero] = [&1.0_f32, &0.0].map(|scalar| ptr::from_ref(scalar).cast());
            let (algorithm, no_workspace) = (&best.algo, null_mut());
            // SAFETY: the matrices have this layout, and the algorithm needs no workspace.
            unsafe {
                call!(
                    api,
                    cublasLtMatmul(
                        lt,
                        op,
                        one,
                        a,
                        square,
                        b,
                        square,
                        zero,
                        c,
                        square,
                        c,
                        square,
                        algorithm,
                        no_workspace,
                        0,
                        stream
                    )
                );
            }
            Ok(())
        }))
    }

    fn all_reduce(&self) -> Result<Operation> {
        let (api, stream) = (Nccl::get()?.api(), self.stream()?);
        let (mut id, mut comm) = (ncclUniqueId::default(), null_mut());
        // SAFETY: the outputs are valid.
        unsafe {
            call!(api, ncclGetUniqueId(&mut id));
            call!(api, ncclCommInitRank(&mut comm, 2, id, 0));
        }
        Ok(operation((comm, self.matrices(stream)?, stream), move |handles| {
            let &(comm, [source, target, _], stream) = black_box(handles);
            let (float, sum) = (ncclDataType_t::ncclFloat32, ncclRedOp_t::ncclSum);
            // SAFETY: both buffers have at least this many elements.
            unsafe { call!(api, ncclAllReduce(source, target, LEN, float, sum, comm, stream)) };
            Ok(())
        }))
    }
}

/// By default the driver's pool gives its memory back at each synchronization, which would slow
/// raw calls and cudarc.
pub fn keep_freed_memory() -> Result<()> {
    let (api, mut device, mut pool, mut all) = (Driver::get()?.api(), 0, null_mut(), u64::MAX);
    let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the outputs are valid, and the attribute is a 64-bit integer.
    unsafe {
        call!(api, cuDeviceGet(&mut device, 0));
        call!(api, cuDeviceGetDefaultMemPool(&mut pool, device));
        call!(api, cuMemPoolSetAttribute(pool, threshold, (&raw mut all).cast()));
    }
    Ok(())
}

/// Waits for the work of every contender, as they all use the primary context.
pub fn synchronize() -> Result<()> {
    // SAFETY: it takes no argument.
    unsafe { call!(Driver::get()?.api(), cuCtxSynchronize()) };
    Ok(())
}

/// What the launches of any contender's `operation` have written.
pub fn read_output(operation: &Operation) -> Result<[f32; LEN]> {
    let address = operation.output.context("the operation has no output")?;
    let mut output = [0.0; LEN];
    synchronize()?;
    // SAFETY: both sides have this many bytes, and the call returns when the copy is done.
    unsafe {
        call!(Driver::get()?.api(), cuMemcpyDtoH_v2(output.as_mut_ptr().cast(), address, BYTES));
    }
    Ok(output)
}
