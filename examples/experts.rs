//! A mixture-of-experts layer in bf16. A router sends each token to one expert, and one grouped GEMM
//! multiplies every expert's share of the tokens by weights of its own.

use cuda_safe::Result;
use cuda_safe::half::bf16;
use cuda_safe::prelude::*;

const TOKENS: usize = 29;
const EXPERTS: usize = 6;
const INPUTS: usize = 32;
const OUTPUTS: usize = 48;

/// The input, the row of it that each row of the output takes, the output, and the columns.
type Gather = Kernel<(In<bf16>, In<u32>, InOut<bf16>, u32)>;

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, blas) = (ctx.stream()?, Blas::new(&ctx)?);
    let kernel: Gather =
        Program::new(include_str!("kernels/gather_rows.cu")).kernel(&ctx, "gather_rows")?;
    // `rows` is a permutation of the tokens.
    let gather = |matrix: &Buffer<bf16>, rows: &[u32]| -> Result<Buffer<bf16>> {
        let (mut gathered, columns) = (stream.alloc_zeroed(matrix.len())?, matrix.len() / TOKENS);
        let args = (matrix, &stream.upload(rows)?, &mut gathered, columns);
        stream.launch(&kernel, LaunchConfig::new(TOKENS, 32), args)?;
        Ok(gathered)
    };

    let tokens = noise(TOKENS * INPUTS, 0);
    let weights: Vec<_> = (0..EXPERTS).map(|expert| noise(OUTPUTS * INPUTS, expert + 2)).collect();
    let (x, router) = (stream.upload(&tokens)?, stream.upload(&noise(EXPERTS * INPUTS, 1))?);
    let experts = weights.iter().map(|it| stream.upload(it)).collect::<Result<Vec<_>, _>>()?;

    // A grouped GEMM takes its shapes from the host, so the host makes the choice.
    let mut scores = stream.alloc_zeroed::<f32>(TOKENS * EXPERTS)?;
    let (all, router) = (x.matrix(TOKENS, INPUTS)?, router.matrix(EXPERTS, INPUTS)?);
    blas.gemm(&stream, 1.0, all, router.t(), 0.0, scores.matrix_mut(TOKENS, EXPERTS)?)?;
    let best =
        |row: &[f32]| (0..EXPERTS).fold(0, |best, e| if row[e] > row[best] { e } else { best });
    let choices: Vec<usize> = stream.download(&scores)?.chunks(EXPERTS).map(best).collect();
    let counts: Vec<usize> =
        (0..EXPERTS).map(|e| choices.iter().filter(|it| **it == e).count()).collect();
    let mut by_expert: Vec<u32> = (0..TOKENS as u32).collect();
    let mut by_token = by_expert.clone();
    by_expert.sort_by_key(|&token| choices[token as usize]);
    by_token.sort_by_key(|&place| by_expert[place as usize]);

    let (sorted, mut y) = (gather(&x, &by_expert)?, stream.alloc_zeroed(TOKENS * OUTPUTS)?);
    let (mut inputs, mut outputs) =
        (sorted.matrix(TOKENS, INPUTS)?, y.matrix_mut(TOKENS, OUTPUTS)?);
    let mut products = Vec::new();
    for (expert, &count) in experts.iter().zip(&counts) {
        let (share, rest) = outputs.split_at_row(count)?;
        products.push((inputs.slice(..count, ..)?, expert.matrix(OUTPUTS, INPUTS)?.t(), share));
        (inputs, outputs) = (inputs.slice(count.., ..)?, rest);
    }
    blas.gemm_grouped(&stream, 1.0, 0.0, products)?;
    let y = stream.download(&gather(&y, &by_token)?)?;

    for ((token, got), &expert) in tokens.chunks(INPUTS).zip(y.chunks(OUTPUTS)).zip(&choices) {
        for (row, got) in weights[expert].chunks(INPUTS).zip(got) {
            let expected: f32 = row.iter().zip(token).map(|(w, x)| w.to_f32() * x.to_f32()).sum();
            let error = (got.to_f32() - expected).abs();
            assert!(error <= 0.01 * expected.abs() + 1e-3, "{got} is not {expected}");
        }
    }
    println!("experts: shares of {counts:?} tokens match the CPU on {}", ctx.device().name()?);
    Ok(())
}

/// Repeatable numbers from -1 to 1.
fn noise(len: usize, seed: usize) -> Vec<bf16> {
    let uniform = |i: usize| (((i + 7919 * seed) as f64).sin() * 43_758.545).fract();
    (0..len).map(|i| bf16::from_f64(uniform(i))).collect()
}
