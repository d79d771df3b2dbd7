//! Which training epilogues cuBLASLt is given.

use cuda_blas::{Activation::Gelu, AsMatrix, AsMatrixMut, Blas, Matmul};
use cuda_sim::Config;

use crate::{calls_of, simulate};

#[test]
fn gelu_and_bias_gradients_are_fused_unless_a_defect_or_the_version_forbids_it() {
    // The kernels of ours that the three products need.
    for (version, k, launches) in
        [((13, 0), 8, 0), ((13, 0), 1, 4), ((11, 11), 8, 1), ((11, 6), 8, 4)]
    {
        simulate(Config::new().cublas_version(version.0, version.1), |sim, ctx| {
            let (s, blas) = (&ctx.stream()?, Blas::new(ctx)?);
            let [x, mut y, mut z, mut sums] = [(); 4].map(|()| s.upload(&[2.0_f32; 64]).unwrap());
            let (a, b) = (x.matrix(k, 8)?.t(), x.matrix(k, 8)?);
            let calls = calls_of(sim, || {
                let forward = Matmul::new(a, b, y.matrix_mut(8, 8)?).bias(x.slice(..8)?);
                blas.matmul(s, forward.activation(Gelu).save_preactivation(z.matrix_mut(8, 8)?))?;
                let backward = Matmul::new(a, b, y.matrix_mut(8, 8)?)
                    .activation_gradient(Gelu, z.matrix(8, 8)?);
                blas.matmul(s, backward.bias_gradient(sums.slice_mut(..8)?))?;
                let weights = Matmul::new(a, b, y.matrix_mut(8, 8)?);
                blas.matmul(s, weights.bias_gradient_of_a(sums.slice_mut(8..16)?))
            })?;
            assert_eq!(calls.iter().filter(|name| name.starts_with("cuLaunch")).count(), launches);
            let (sums, k) = (s.download(&sums)?, k as f32);
            assert!((sums[7] - 32.0 * k).abs() < 1e-3 && sums[15] == 2.0 * k, "{sums:?}");
            assert_eq!(s.download(&y)?, [4.0 * k; 64]);
            Ok(())
        });
    }
}
