//! Trains a classifier of three cuBLASLt layers. Biases, activations and their gradients go with the
//! products, and NVRTC compiles the loss. The forward and backward passes are one graph, whose
//! gradients are checked against finite differences on the CPU.

use cuda_safe::Result;
use cuda_safe::prelude::*;

const BATCH: usize = 8;
/// The features, two hidden layers, and the classes.
const WIDTHS: [usize; 4] = [16, 24, 16, 8];
const ACTIVATIONS: [Option<Activation>; 3] = [Some(Activation::Gelu), Some(Activation::Relu), None];
const STEPS: usize = 10;

/// A layer's weights, stored as PyTorch's `Linear` has them, and its bias. Or their gradients.
type Parameters = [Buffer<f32>; 2];

/// What the backward pass needs of a layer: its input, and the input of its activation.
type Saved = [Buffer<f32>; 2];

/// The logits, the labels, the gradient by the logits, and the number of classes.
type LossGradient = Kernel<(In<f32>, In<u32>, InOut<f32>, u32)>;

/// Gives the logits.
fn forward(
    blas: &Blas,
    stream: &Stream,
    layers: &[Parameters],
    mut x: Buffer<f32>,
) -> Result<(Buffer<f32>, Vec<Saved>)> {
    let mut saved = Vec::new();
    for (i, [weights, bias]) in layers.iter().enumerate() {
        let (inputs, outputs) = (WIDTHS[i], WIDTHS[i + 1]);
        let (mut y, mut z) =
            (stream.alloc_zeroed(BATCH * outputs)?, stream.alloc_zeroed(BATCH * outputs)?);
        let (input, weights) = (x.matrix(BATCH, inputs)?, weights.matrix(outputs, inputs)?);
        let mut layer = Matmul::new(input, weights.t(), y.matrix_mut(BATCH, outputs)?).bias(bias);
        if let Some(activation) = ACTIVATIONS[i] {
            layer = layer.activation(activation).save_preactivation(z.matrix_mut(BATCH, outputs)?);
        }
        blas.matmul(stream, layer)?;
        saved.push([std::mem::replace(&mut x, y), z]);
    }
    Ok((x, saved))
}

/// `dz` is the gradient by the logits. Each weight's gradient becomes `factors[0]` times the new one
/// plus `factors[1]` times the old, which are read when the work runs.
fn backward(
    blas: &Blas,
    stream: &Stream,
    (layers, gradients): (&[Parameters], &mut [Parameters]),
    saved: &[Saved],
    mut dz: Buffer<f32>,
    factors: &Buffer<f32>,
) -> Result<()> {
    for i in (0..layers.len()).rev() {
        let (inputs, outputs) = (WIDTHS[i], WIDTHS[i + 1]);
        let (above, x) = (dz.matrix(BATCH, outputs)?, saved[i][0].matrix(BATCH, inputs)?);
        let [dw, db] = &mut gradients[i];
        let product = Matmul::new(above.t(), x, dw.matrix_mut(outputs, inputs)?)
            .device_factors(factors.slice(..1)?, factors.slice(1..)?);
        // A layer with an activation got its bias gradient along with `dz`, below.
        let has_db = ACTIVATIONS[i].is_some();
        blas.matmul(stream, if has_db { product } else { product.bias_gradient_of_a(db) })?;

        let Some(activation) = i.checked_sub(1).and_then(|below| ACTIVATIONS[below]) else { break };
        let (weights, mut below) =
            (layers[i][0].matrix(outputs, inputs)?, stream.alloc_zeroed(BATCH * inputs)?);
        let product = Matmul::new(above, weights, below.matrix_mut(BATCH, inputs)?)
            .activation_gradient(activation, saved[i - 1][1].matrix(BATCH, inputs)?)
            .bias_gradient(&mut gradients[i - 1][1]);
        blas.matmul(stream, product)?;
        dz = below;
    }
    Ok(())
}

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
    let loss_gradient: LossGradient = Program::new(include_str!("kernels/cross_entropy.cu"))
        .kernel(&ctx, "cross_entropy_gradient")?;

    let (mut layers, mut gradients) = (Vec::new(), Vec::new());
    for i in 0..ACTIVATIONS.len() {
        let (weights, bias) =
            (noise(WIDTHS[i] * WIDTHS[i + 1], i + 1), noise(WIDTHS[i + 1], i + 5));
        gradients.push([stream.alloc_zeroed(weights.len())?, stream.alloc_zeroed(bias.len())?]);
        layers.push([stream.upload(&weights)?, stream.upload(&bias)?]);
    }
    let (samples, labels) = (noise(BATCH * WIDTHS[0], 0), [3, 1, 4, 1, 5, 0, 2, 6]);
    let mut factors = stream.upload(&[1.0, 0.0])?;

    let (passes, ()) = stream.capture(&ctx.graph_pool(), || {
        let (logits, saved) = forward(&blas, &stream, &layers, stream.upload(&samples)?)?;
        let mut dz = stream.alloc_zeroed(logits.len())?;
        let args = (&logits, &stream.upload(&labels)?, &mut dz, WIDTHS[3]);
        stream.launch(&loss_gradient, LaunchConfig::new(BATCH, 32), args)?;
        backward(&blas, &stream, (&layers, &mut gradients), &saved, dz, &factors)
    })?;

    stream.replay(&passes)?;
    let mut values = download(&stream, &layers)?;
    let (first_loss, mut checked) = (loss(&values, &samples, &labels), 0);
    for (tensor, gradient) in download(&stream, &gradients)?.iter().enumerate() {
        for (index, got) in gradient.iter().enumerate().step_by(5) {
            let [up, down, _] = [1e-6, -2e-6, 1e-6].map(|step| {
                values[tensor][index] += step;
                loss(&values, &samples, &labels)
            });
            let expected = (up - down) / 2e-6;
            assert!(
                (got - expected).abs() <= 1e-3 * expected.abs() + 1e-4,
                "{got} is not {expected}"
            );
            checked += 1;
        }
    }

    // The same graph, with momentum for the weights.
    stream.upload_into(&[1.0, 0.5], &mut factors)?;
    for _ in 0..STEPS {
        for (parameter, gradient) in layers.iter_mut().flatten().zip(gradients.iter().flatten()) {
            blas.axpy(&stream, -0.2, gradient, parameter)?;
        }
        stream.replay(&passes)?;
    }
    let last_loss = loss(&download(&stream, &layers)?, &samples, &labels);
    assert!(last_loss < first_loss / 2.0, "the loss went from {first_loss} to {last_loss}");
    println!(
        "mlp: {checked} gradients match finite differences, and the loss fell from {first_loss:.2} \
         to {last_loss:.2} on {}",
        ctx.device().name()?
    );
    Ok(())
}

fn download(stream: &Stream, layers: &[Parameters]) -> Result<Vec<Vec<f64>>> {
    let widen =
        |tensor: &Buffer<f32>| Ok(stream.download(tensor)?.into_iter().map(f64::from).collect());
    layers.iter().flatten().map(widen).collect()
}

/// The mean cross-entropy, on the CPU. `tensors` are each layer's weights and bias in turn.
fn loss(tensors: &[Vec<f64>], samples: &[f32], labels: &[u32]) -> f64 {
    let of_sample = |(sample, &label): (&[f32], &u32)| {
        let mut x: Vec<f64> = sample.iter().copied().map(f64::from).collect();
        for (layer, activation) in tensors.chunks(2).zip(ACTIVATIONS) {
            let output = |(weights, bias): (&[f64], &f64)| {
                let z = weights.iter().zip(&x).map(|(w, x)| w * x).sum::<f64>() + bias;
                match activation {
                    Some(Activation::Gelu) => gelu(z),
                    Some(_) => z.max(0.0),
                    None => z,
                }
            };
            x = layer[0].chunks(x.len()).zip(&layer[1]).map(output).collect();
        }
        x.iter().map(|logit| logit.exp()).sum::<f64>().ln() - x[label as usize]
    };
    samples.chunks(WIDTHS[0]).zip(labels).map(of_sample).sum::<f64>() / BATCH as f64
}

fn gelu(x: f64) -> f64 {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3));
    0.5 * x * (1.0 + inner.tanh())
}

/// Repeatable numbers from -0.6 to 0.6.
fn noise(len: usize, seed: usize) -> Vec<f32> {
    let uniform = |i: usize| (((i + 7919 * seed) as f64).sin() * 43_758.545).fract() as f32;
    (0..len).map(|i| 0.6 * uniform(i)).collect()
}
