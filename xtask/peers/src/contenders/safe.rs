//! cuda-safe, on created streams and with its ordering, which cannot be turned off.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuda_safe::blas::{self, AsMatrix, AsMatrixMut, Blas, Matmul};
use cuda_safe::driver::{
    self, ArgList, Buffer, Context, Dynamic, In, InOut, Kernel, LaunchConfig, Module, Stream,
};
use cuda_safe::nccl::{self, Communicator, Reduction, UniqueId};

use super::{
    ADD, AXPY, Contender, LEN, OUTPUT_LENS, Operation, SHAPE, SIDE, WEIGHTS, before_upload,
};

type Add = Kernel<(In<f32>, In<f32>, InOut<f32>, u32)>;

pub struct Safe {
    context: Context,
    model: Arc<Model>,
}

struct Model {
    axpy: Kernel<(f32, In<f32>, InOut<f32>, u32)>,
    weights: Buffer<f32>,
}

impl Safe {
    pub fn new() -> Result<Self> {
        let context = Context::new(0)?;
        let axpy = Module::from_ptx(&context, AXPY)?.kernel("axpy")?;
        let weights = context.stream()?.upload(&[1.0; LEN])?;
        Ok(Self { context, model: Arc::new(Model { axpy, weights }) })
    }

    fn eager_operation<const IS_CHECKED: bool>(&self) -> Result<Operation> {
        let stream = self.context.stream()?;
        let add: Add = Module::from_ptx(&self.context, ADD)?.kernel("add")?;
        let (weights, first) = (weights(&stream, WEIGHTS)?, stream.alloc_zeroed(LEN)?);
        let once = move |input: &mut Buffer<f32>, run: usize| {
            let (add, stream, n) = (black_box(&add), black_box(&stream), black_box(LEN as u32));
            let (weights, len) = (&weights[run % WEIGHTS], OUTPUT_LENS[run % OUTPUT_LENS.len()]);
            // SAFETY: the kernel writes the first `n` elements, and no others are read.
            let mut output = unsafe { stream.alloc_uninit(len) }?;
            let (config, args) = (LaunchConfig::new(1, n), (&*input, weights, &mut output, n));
            if IS_CHECKED {
                stream.launch(add, config, args)?;
            } else {
                // SAFETY: the kernel touches the first `n` elements of each buffer.
                unsafe { stream.launch_unchecked(add, config, args) }?;
            }
            *input = output;
            Ok(())
        };
        Ok(Operation::with_state(first, once, |input| Some(input.as_raw())))
    }
}

impl Model {
    #[inline(always)]
    fn launch(&self, stream: &Stream, output: &mut Buffer<f32>) -> driver::Result<()> {
        let (model, stream, output) = (black_box(self), black_box(stream), black_box(output));
        let n = black_box(LEN as u32);
        let config = LaunchConfig::new(1, n);
        stream.launch(&model.axpy, config, (1.0, &model.weights, output, n))
    }
}

fn weights(stream: &Stream, count: usize) -> driver::Result<Vec<Buffer<f32>>> {
    (0..count).map(|_| stream.upload(&[1.0; LEN])).collect()
}

/// `a`, `b` and `c`.
type Matrices = [Buffer<f32>; 3];

fn matrices(stream: &Stream) -> Result<Matrices> {
    let zeros = || stream.alloc_zeroed(SIDE * SIDE);
    Ok([zeros()?, zeros()?, zeros()?])
}

#[inline(always)]
fn matmul([a, b, c]: &mut Matrices) -> blas::Result<Matmul<'_, f32, f32, f32>> {
    let [m, n, k] = black_box([SIDE; 3]);
    Ok(Matmul::new(a.matrix(m, k)?, b.matrix(k, n)?, c.matrix_mut(m, n)?))
}

impl Contender for Safe {
    fn launch(&self) -> Result<Operation> {
        let (stream, model) = (self.context.stream()?, self.model.clone());
        let mut output = stream.alloc_zeroed(LEN)?;
        let address = output.as_raw();
        Ok(Operation::new(move || Ok(model.launch(&stream, &mut output)?)).writing(address))
    }

    fn unchecked_launch(&self) -> Result<Operation> {
        let (stream, model) = (self.context.stream()?, self.model.clone());
        let mut output = stream.alloc_zeroed::<f32>(LEN)?;
        let address = output.as_raw();
        let launch = Operation::new(move || {
            let (model, stream, n) = (black_box(&model), black_box(&stream), black_box(LEN as u32));
            let args = (1.0, &model.weights, black_box(&mut output), n);
            // SAFETY: the kernel touches the first `n` elements of each buffer.
            Ok(unsafe { stream.launch_unchecked(&model.axpy, LaunchConfig::new(1, n), args) }?)
        });
        Ok(launch.writing(address))
    }

    fn dynamic_launch(&self) -> Result<Operation> {
        let (stream, model) = (self.context.stream()?, self.model.clone());
        let axpy: Kernel<Dynamic> = model.axpy.module().kernel("axpy")?;
        let mut output = stream.alloc_zeroed::<f32>(LEN)?;
        let address = output.as_raw();
        let launch = Operation::new(move || {
            let (model, axpy, stream) = (black_box(&model), black_box(&axpy), black_box(&stream));
            let (output, n) = (black_box(&mut output), black_box(LEN as u32));
            let mut args = ArgList::new();
            args.push(1.0_f32).push(&model.weights).push(output).push(n);
            Ok(stream.launch(axpy, LaunchConfig::new(1, n), &args)?)
        });
        Ok(launch.writing(address))
    }

    fn eager(&self) -> Result<Operation> {
        self.eager_operation::<true>()
    }

    fn unchecked_eager(&self) -> Result<Operation> {
        self.eager_operation::<false>()
    }

    fn replay(&self, kernels: u32) -> Result<Operation> {
        let stream = self.context.stream()?;
        let mut output = stream.alloc_zeroed(LEN)?;
        let weights = weights(&stream, kernels as usize)?;
        let (graph, ()) = stream.capture(&self.context.graph_pool(), || {
            weights.into_iter().try_for_each(|weights| {
                Model { axpy: self.model.axpy.clone(), weights }.launch(&stream, &mut output)
            })
        })?;
        Ok(Operation::new(move || Ok(stream.replay(black_box(&graph))?)).writing(output.as_raw()))
    }

    fn small_upload(&self) -> Result<Operation> {
        let stream = self.context.stream()?;
        let mut output = stream.upload(&before_upload())?;
        let address = output.as_raw();
        let upload = Operation::new(move || {
            let target = black_box(&mut output).slice_mut(..SHAPE.len())?;
            Ok(black_box(&stream).upload_into(black_box(&SHAPE), target)?)
        });
        Ok(upload.writing(address))
    }

    fn alloc_free(&self) -> Result<Operation> {
        let stream = self.context.stream()?;
        Ok(Operation::new(move || {
            // SAFETY: nothing reads it.
            let buffer = unsafe { black_box(&stream).alloc_uninit::<f32>(black_box(LEN)) }?;
            black_box(&buffer);
            Ok(())
        }))
    }

    /// Making the checked views is part of each call, here and in `lt_matmul`.
    fn gemm(&self) -> Result<Operation> {
        let (stream, blas) = (self.context.stream()?, Blas::new(&self.context)?);
        let mut matrices = matrices(&stream)?;
        Ok(Operation::new(move || {
            let ([a, b, c], [m, n, k]) = (black_box(&mut matrices), black_box([SIDE; 3]));
            let (a, b, c) = (a.matrix(m, k)?, b.matrix(k, n)?, c.matrix_mut(m, n)?);
            Ok(black_box(&blas).gemm(black_box(&stream), 1.0, a, b, 0.0, c)?)
        }))
    }

    fn lt_matmul(&self) -> Result<Operation> {
        let (stream, blas) = (self.context.stream()?, Blas::new(&self.context)?);
        let mut matrices = matrices(&stream)?;
        Ok(Operation::new(move || {
            let matmul = matmul(black_box(&mut matrices))?;
            Ok(black_box(&blas).matmul(black_box(&stream), matmul)?)
        }))
    }

    fn all_reduce(&self) -> Result<Operation> {
        let (stream, id) = (self.context.stream()?, UniqueId::new()?);
        // SAFETY: there is no other rank to disagree with.
        let world =
            unsafe { Communicator::join(&self.context, &id, 0, 2, Duration::from_secs(60)) }?;
        let (source, mut target) = (stream.upload(&[1.0_f32; LEN])?, stream.alloc_zeroed(LEN)?);
        Ok(Operation::new(move || {
            let (source, target) = (black_box(&source), black_box(&mut target));
            let sum = nccl::Operation::all_reduce(source, target, Reduction::Sum);
            Ok(black_box(&world).run(black_box(&stream), sum)?)
        }))
    }
}
