//! cudarc, in each of the ways that it is run.

use std::hint::black_box;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::cublaslt::{CudaBlasLT, Matmul, MatmulConfig};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, LaunchConfig,
    PushKernelArg,
};
use cudarc::nccl::{Comm, Id, ReduceOp};
use cudarc::nvrtc::Ptx;

use super::{
    ADD, AXPY, Contender, LEN, OUTPUT_LENS, Operation, SHAPE, SIDE, WEIGHTS, before_upload,
};

/// cudarc orders nothing until a context creates a stream, and from then on uses events.
#[derive(Clone, Copy)]
pub enum Streams {
    Default,
    Created,
    /// Created, with the events turned off. This is how tensor frameworks run it.
    Untracked,
}

pub struct Cudarc {
    context: Arc<CudaContext>,
    streams: Streams,
    model: Arc<Model>,
}

struct Model {
    axpy: CudaFunction,
    weights: CudaSlice<f32>,
}

impl Cudarc {
    pub fn new(streams: Streams) -> Result<Self> {
        let context = CudaContext::new(0)?;
        if matches!(streams, Streams::Untracked) {
            // SAFETY: each buffer is written on one stream, and the weights are complete before use.
            unsafe { context.disable_event_tracking() };
        }
        let model = Arc::new(Model::new(&context.default_stream())?);
        Ok(Self { context, streams, model })
    }

    fn stream(&self) -> Result<Arc<CudaStream>> {
        Ok(match self.streams {
            Streams::Default => self.context.default_stream(),
            Streams::Created | Streams::Untracked => self.context.new_stream()?,
        })
    }
}

impl Model {
    fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let axpy = stream.context().load_module(Ptx::from_src(AXPY))?.load_function("axpy")?;
        let weights = stream.clone_htod(&[1.0; LEN])?;
        stream.synchronize()?;
        Ok(Self { axpy, weights })
    }

    #[inline(always)]
    fn launch(&self, stream: &CudaStream, output: &mut CudaSlice<f32>) -> Result<()> {
        let (model, stream, output) = (black_box(self), black_box(stream), black_box(output));
        let n = black_box(LEN as u32);
        let mut launch = stream.launch_builder(&model.axpy);
        launch.arg(&1.0_f32).arg(&model.weights).arg(output).arg(&n);
        // SAFETY: these are the kernel's parameters, and it touches `n` elements of each buffer.
        unsafe { launch.launch(one_block(n)) }?;
        Ok(())
    }
}

fn one_block(threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

fn weights(stream: &Arc<CudaStream>, count: usize) -> Result<Vec<CudaSlice<f32>>> {
    (0..count).map(|_| Ok(stream.clone_htod(&[1.0; LEN])?)).collect()
}

/// A graph, and the memory that cudarc leaves to its user to keep alive.
struct Replay {
    graph: CudaGraph,
    _used: (Vec<Model>, CudaSlice<f32>),
}

// SAFETY: the driver lets any thread use a graph, one at a time.
unsafe impl Send for Replay {}

struct Rank(Comm);

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for Rank {}

/// `a`, `b` and `c`.
fn matrices(stream: &Arc<CudaStream>) -> Result<[CudaSlice<f32>; 3]> {
    let zeros = || stream.alloc_zeros(SIDE * SIDE);
    Ok([zeros()?, zeros()?, zeros()?])
}

impl Contender for Cudarc {
    fn launch(&self) -> Result<Operation> {
        let (stream, model) = (self.stream()?, self.model.clone());
        let mut output = stream.alloc_zeros(LEN)?;
        let address = output.device_ptr(&stream).0;
        Ok(Operation::new(move || model.launch(&stream, &mut output)).writing(address))
    }

    fn eager(&self) -> Result<Operation> {
        let stream = self.stream()?;
        let add = self.context.load_module(Ptx::from_src(ADD))?.load_function("add")?;
        let (weights, first) = (weights(&stream, WEIGHTS)?, stream.alloc_zeros(LEN)?);
        let once = move |input: &mut CudaSlice<f32>, run: usize| {
            let (add, stream, n) = (black_box(&add), black_box(&stream), black_box(LEN as u32));
            let (weights, len) = (&weights[run % WEIGHTS], OUTPUT_LENS[run % OUTPUT_LENS.len()]);
            // SAFETY: the kernel touches the first `n` elements of each buffer, and no others are read.
            unsafe {
                let mut output = stream.alloc(len)?;
                let mut launch = stream.launch_builder(add);
                launch.arg(&*input).arg(weights).arg(&mut output).arg(&n).launch(one_block(n))?;
                *input = output;
            }
            Ok(())
        };
        Ok(Operation::with_state(first, once, |input| Some(input.device_ptr(input.stream()).0)))
    }

    /// The same in every mode: the default stream cannot be captured, and a capture may not wait
    /// for the events that cudarc recorded before it.
    fn replay(&self, kernels: u32) -> Result<Operation> {
        let untracked = Self::new(Streams::Untracked)?;
        let stream = untracked.stream()?;
        let model = |weights| Model { axpy: untracked.model.axpy.clone(), weights };
        let models: Vec<Model> =
            weights(&stream, kernels as usize)?.into_iter().map(model).collect();
        let mut output = stream.alloc_zeros(LEN)?;
        let address = output.device_ptr(&stream).0;

        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        models.iter().try_for_each(|model| model.launch(&stream, &mut output))?;
        let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.context("no graph")?;
        let replay = Replay { graph, _used: (models, output) };
        Ok(Operation::new(move || Ok(black_box(&replay).graph.launch()?)).writing(address))
    }

    fn small_upload(&self) -> Result<Operation> {
        let (stream, initial) = (self.stream()?, before_upload());
        let mut output = stream.clone_htod(&initial)?;
        // cudarc does not wait for the copy, whose source ends with this function.
        stream.synchronize()?;
        let address = output.device_ptr(&stream).0;
        let upload = Operation::new(move || {
            Ok(black_box(&stream).memcpy_htod(black_box(&SHAPE), black_box(&mut output))?)
        });
        Ok(upload.writing(address))
    }

    fn alloc_free(&self) -> Result<Operation> {
        let stream = self.stream()?;
        Ok(Operation::new(move || {
            // SAFETY: nothing reads it.
            let buffer = unsafe { black_box(&stream).alloc::<f32>(black_box(LEN)) }?;
            black_box(&buffer);
            Ok(())
        }))
    }

    fn gemm(&self) -> Result<Operation> {
        let stream = self.stream()?;
        let (mut matrices, blas) = (matrices(&stream)?, CudaBlas::new(stream)?);
        Ok(Operation::new(move || {
            let ([a, b, c], [m, n, k]) = (black_box(&mut matrices), black_box([SIDE as i32; 3]));
            let (transa, transb, alpha, beta) = (CUBLAS_OP_N, CUBLAS_OP_N, 1.0, 0.0);
            let config =
                GemmConfig { transa, transb, m, n, k, alpha, lda: m, ldb: k, beta, ldc: m };
            // SAFETY: the matrices have these shapes.
            Ok(unsafe { black_box(&blas).gemm(config, a, b, c) }?)
        }))
    }

    fn lt_matmul(&self) -> Result<Operation> {
        let stream = self.stream()?;
        let (mut matrices, blas) = (matrices(&stream)?, CudaBlasLT::new(stream)?);
        Ok(Operation::new(move || {
            let ([a, b, c], [m, n, k]) = (black_box(&mut matrices), black_box([SIDE as u64; 3]));
            let config = MatmulConfig {
                transa: false,
                transb: false,
                transc: false,
                m,
                n,
                k,
                alpha: 1.0,
                beta: 0.0,
                lda: m as i64,
                ldb: k as i64,
                ldc: m as i64,
                stride_a: None,
                stride_b: None,
                stride_c: None,
                stride_bias: None,
                batch_size: None,
            };
            // SAFETY: the matrices have these shapes.
            Ok(unsafe { black_box(&blas).matmul(config, a, b, c, None, None) }?)
        }))
    }

    fn all_reduce(&self) -> Result<Operation> {
        let (stream, describe) = (self.stream()?, |error| anyhow!("{error:?}"));
        let (source, mut target) = (stream.clone_htod(&[1.0_f32; LEN])?, stream.alloc_zeros(LEN)?);
        let id = Id::new().map_err(describe)?;
        let rank = Rank(Comm::from_rank(stream, 0, 2, id).map_err(describe)?);
        Ok(Operation::new(move || {
            let (source, target) = (black_box(&source), black_box(&mut target));
            black_box(&rank)
                .0
                .all_reduce(source, target, &ReduceOp::Sum)
                .map(drop)
                .map_err(describe)
        }))
    }
}
