//! The launches of the kernels.
//!
//! A kernel's sizes are fixed when it is compiled. Each function slices its buffers to what the
//! kernel touches, so a short buffer is refused before a failed check can end the context.

use cuda_safe::Result;
use cuda_safe::prelude::*;

use super::precision::Number;
use super::share::Share;
use super::weights::{Affine, Ends};
use crate::Config;

/// The threads of every block.
const BLOCK: usize = 256;
/// The positions that a warp of `attend` loads at once, and that a whole block does.
const BATCH: usize = 4;
const BLOCK_BATCH: usize = BLOCK / 32 * BATCH;

/// Pairs a file's name with its text, so that the binary needs no sources beside it.
macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../kernels/", $name)))),*] };
}

/// The text so far, on the device.
#[derive(Debug)]
pub(super) struct Sequence {
    /// The context, and room for the token that follows it.
    pub(super) tokens: Buffer<u32>,
    /// For the token after the last pass.
    pub(super) logits: Buffer<f32>,
    /// The likeliest token in each block's part of the vocabulary.
    candidates: Buffer<u32>,
}

impl Sequence {
    pub(super) fn new(stream: &Stream, config: &Config) -> Result<Self> {
        Ok(Self {
            tokens: stream.alloc_zeroed(config.context + 1)?,
            logits: stream.alloc_zeroed(config.vocabulary)?,
            candidates: stream.alloc_zeroed(config.vocabulary.div_ceil(BLOCK).min(BLOCK))?,
        })
    }
}

type Embed<T> = (In<u32>, In<u32>, In<T>, In<f32>, InOut<f32>);
type LayerNorm<T> = (In<f32>, In<f32>, In<f32>, f32, InOut<T>);
type Attend<T> = (In<T>, In<u32>, InOut<T>, InOut<f32>);
type MergeSplits<T> = (In<f32>, u32, InOut<T>);
type Nominate = (In<f32>, InOut<u32>);
type AppendBest = (In<f32>, In<u32>, usize, usize, InOut<u32>, InOut<u32>);

#[derive(Debug)]
pub(super) struct Kernels<T> {
    config: Config,
    share: Share,
    multiprocessors: usize,
    embed: Kernel<Embed<T>>,
    layer_norm: Kernel<LayerNorm<T>>,
    attend: Kernel<Attend<T>>,
    merge_splits: Kernel<MergeSplits<T>>,
    nominate: Kernel<Nominate>,
    append_best: Kernel<AppendBest>,
}

impl<T: Number> Kernels<T> {
    pub(super) fn compile(ctx: &Context, config: &Config, share: &Share) -> Result<Self> {
        let mut program = Program::new(include_str!("../../kernels/gpt2.cu"))
            .name("gpt2.cu")
            .define("BLOCK", BLOCK)
            .define("BATCH", BATCH)
            .define("NUMBER", T::CUDA_NAME)
            .define("WIDTH", config.width)
            .define("HEAD", share.head_size)
            .define("HEADS", share.heads.len())
            .define("CONTEXT", config.context)
            .define("VOCABULARY", config.vocabulary);
        let headers = sources!["block.cuh", "number.cuh"];
        let kernels = sources!["embed.cu", "layer_norm.cu", "attention.cu", "argmax.cu"];
        for (name, text) in headers.into_iter().chain(kernels) {
            program = program.header(name, text);
        }
        Ok(Self {
            config: config.clone(),
            share: share.clone(),
            multiprocessors: ctx.device().multiprocessor_count()? as usize,
            embed: program.kernel(ctx, "embed")?,
            layer_norm: program.kernel(ctx, "layer_norm")?,
            attend: program.kernel(ctx, "attend")?,
            merge_splits: program.kernel(ctx, "merge_splits")?,
            nominate: program.kernel(ctx, "nominate")?,
            append_best: program.kernel(ctx, "append_best")?,
        })
    }

    /// Fills the rows of `hidden` from the tokens of `sequence` that follow those `done`.
    pub(super) fn embed(
        &self,
        stream: &Stream,
        sequence: &Sequence,
        done: &Buffer<u32>,
        ends: &Ends<T>,
        hidden: &mut Buffer<f32>,
    ) -> Result<()> {
        let Config { width, context, vocabulary, .. } = self.config;
        let launch = LaunchConfig::new(hidden.len() / width, BLOCK);
        let args = (
            sequence.tokens.slice(..context)?,
            done.slice(..1)?,
            ends.token_table.slice(..vocabulary * width)?,
            ends.position_table.slice(..context * width)?,
            hidden,
        );
        stream.launch(&self.embed, launch, args)
    }

    /// Fills the rows of `output` from those of `input`.
    pub(super) fn layer_norm(
        &self,
        stream: &Stream,
        input: View<'_, f32>,
        norm: &Affine<f32>,
        output: ViewMut<'_, T>,
    ) -> Result<()> {
        let Config { width, epsilon, .. } = self.config;
        let launch = LaunchConfig::new(output.len() / width, BLOCK);
        let (scale, shift) = (norm.weight.slice(..width)?, norm.bias.slice(..width)?);
        let args = (input.slice(..output.len())?, scale, shift, epsilon, output);
        stream.launch(&self.layer_norm, launch, args)
    }

    /// The scratch space that `attention` needs: a head and two more floats for each block.
    pub(super) fn partials_len(&self, rows: usize) -> usize {
        rows * self.share.heads.len() * self.splits(rows) * (self.share.head_size + 2)
    }

    /// Among how many blocks a head's positions are split, for the blocks to fill the device.
    fn splits(&self, rows: usize) -> usize {
        let most_with_work = self.config.context.div_ceil(BLOCK_BATCH);
        (self.multiprocessors / (rows * self.share.heads.len())).clamp(1, most_with_work)
    }

    /// Adds the keys and values of `qkv` to `cache`, and fills the rows of `output` from its queries.
    pub(super) fn attention(
        &self,
        stream: &Stream,
        done: &Buffer<u32>,
        qkv: &Buffer<T>,
        cache: &mut Buffer<T>,
        partials: &mut Buffer<f32>,
        output: &mut Buffer<T>,
    ) -> Result<()> {
        let (heads, columns) = (self.share.heads.len(), self.share.columns().len());
        let rows = output.len() / columns;
        let (qkv, done) = (qkv.slice(..3 * output.len())?, done.slice(..1)?);
        let cache = cache.slice_mut(..self.config.context * 2 * columns)?;
        let (mut partials, splits) =
            (partials.slice_mut(..self.partials_len(rows))?, self.splits(rows));

        let launch = LaunchConfig::new((rows, heads, splits), BLOCK);
        stream.launch(&self.attend, launch, (qkv, done, cache, &mut partials))?;

        let launch = LaunchConfig::new((rows, heads), BLOCK);
        stream.launch(&self.merge_splits, launch, (&partials, splits, output))
    }

    /// Counts `rows` more tokens as `done`, and appends the token with the highest logit.
    pub(super) fn append_argmax(
        &self,
        stream: &Stream,
        rows: usize,
        done: &mut Buffer<u32>,
        Sequence { tokens, logits, candidates }: &mut Sequence,
    ) -> Result<()> {
        let Config { context, vocabulary, .. } = self.config;
        let (logits, count) = (logits.slice(..vocabulary)?, candidates.len());
        let launch = LaunchConfig::new(count, BLOCK);
        stream.launch(&self.nominate, launch, (logits, &mut *candidates))?;

        let (done, tokens) = (done.slice_mut(..1)?, tokens.slice_mut(..=context)?);
        let args = (logits, &*candidates, count, rows, done, tokens);
        stream.launch(&self.append_best, LaunchConfig::new(1, BLOCK), args)
    }
}
