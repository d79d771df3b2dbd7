//! One device's work on the layers.

use cuda_safe::Result;
use cuda_safe::blas::EpilogueInput;
use cuda_safe::prelude::*;

use super::kernels::Kernels;
use super::precision::Number;
use super::share::Share;
use super::weights::{Affine, Layer};
use crate::Config;

/// A share of every layer, with its state between passes.
#[derive(Debug)]
pub(super) struct Shard<T: Number> {
    pub(super) stream: Stream,
    /// One number: how many tokens have been through the network.
    pub(super) done: Buffer<u32>,
    pub(super) kernels: Kernels<T>,
    pub(super) blas: Blas,
    /// The keys and values of each layer.
    caches: Vec<Buffer<T>>,
    layers: Vec<Layer<T>>,
    share: Share,
    width: usize,
}

/// A shard's scratch space for a pass over `rows` tokens. It is made before a capture, which then
/// holds only the work.
pub(super) struct Activations<T> {
    pub(super) rows: usize,
    pub(super) hidden: Buffer<f32>,
    pub(super) normed: Buffer<T>,
    qkv: Buffer<T>,
    partials: Buffer<f32>,
    attended: Buffer<T>,
    inner: Buffer<T>,
}

impl<T: Number> Shard<T> {
    pub(super) fn new(
        stream: &Stream,
        config: &Config,
        share: Share,
        layers: Vec<Layer<T>>,
    ) -> Result<Self> {
        let cache = |_| stream.alloc_zeroed(config.context * 2 * share.columns().len());
        Ok(Self {
            stream: stream.clone(),
            done: stream.alloc_zeroed(1)?,
            kernels: Kernels::compile(stream.context(), config, &share)?,
            blas: Blas::new(stream.context())?,
            caches: (0..config.layers).map(cache).collect::<Result<_, _>>()?,
            layers,
            share,
            width: config.width,
        })
    }

    pub(super) fn activations(&self, rows: usize) -> Result<Activations<T>> {
        let stream = &self.stream;
        let matrix = |columns: usize| stream.alloc_zeroed(rows * columns);
        Ok(Activations {
            rows,
            hidden: stream.alloc_zeroed(rows * self.width)?,
            normed: matrix(self.width)?,
            qkv: matrix(3 * self.share.columns().len())?,
            partials: stream.alloc_zeroed(self.kernels.partials_len(rows))?,
            attended: matrix(self.share.columns().len())?,
            inner: matrix(self.share.inner.len())?,
        })
    }

    /// Replaces the hidden rows with this share's term of those that follow a layer's attention.
    pub(super) fn attention(&mut self, layer: usize, scratch: &mut Activations<T>) -> Result<()> {
        let Activations { rows, hidden, normed, qkv, partials, attended, .. } = scratch;
        let (stream, half) = (&self.stream, &self.layers[layer].attention);
        self.kernels.layer_norm(stream, hidden.view(), &half.norm, normed.view_mut())?;
        let input = product(*rows, normed, &half.input, qkv)?;
        self.blas.matmul(stream, input.bias(&half.input.bias))?;
        let cache = &mut self.caches[layer];
        self.kernels.attention(stream, &self.done, qkv, cache, partials, attended)?;
        self.blas.matmul(stream, term(&self.share, *rows, attended, &half.output, hidden)?)
    }

    /// The same for its perceptron.
    pub(super) fn perceptron(&mut self, layer: usize, scratch: &mut Activations<T>) -> Result<()> {
        let Activations { rows, hidden, normed, inner, .. } = scratch;
        let (stream, half) = (&self.stream, &self.layers[layer].perceptron);
        self.kernels.layer_norm(stream, hidden.view(), &half.norm, normed.view_mut())?;
        let input = product(*rows, normed, &half.input, inner)?;
        self.blas.matmul(stream, input.bias(&half.input.bias).activation(Activation::Gelu))?;
        self.blas.matmul(stream, term(&self.share, *rows, inner, &half.output, hidden)?)
    }
}

/// `output = input * weight`.
fn product<'a, T: Number + EpilogueInput<T, Output>, Output: Number>(
    rows: usize,
    input: &'a Buffer<T>,
    Affine { weight, bias }: &'a Affine<T, Output>,
    output: &'a mut Buffer<Output>,
) -> Result<Matmul<'a, T, T, Output>> {
    let (inputs, outputs) = (input.len() / rows, bias.len());
    let (input, weight) = (input.matrix(rows, inputs)?, weight.matrix(inputs, outputs)?);
    Ok(Matmul::new(input, weight, output.matrix_mut(rows, outputs)?))
}

/// A share's term of `hidden += input * weight + bias`.
fn term<'a, T: Number>(
    share: &Share,
    rows: usize,
    input: &'a Buffer<T>,
    affine: &'a Affine<T, f32>,
    hidden: &'a mut Buffer<f32>,
) -> Result<Matmul<'a, T, T, f32>> {
    let product = product(rows, input, affine, hidden)?;
    Ok(if share.is_first { product.bias(&affine.bias).accumulate(1.0) } else { product })
}
