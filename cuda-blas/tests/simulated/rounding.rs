//! A plan rounds once, on the routes that only some versions of cuBLAS take.

use cuda_blas::{Activation, AsMatrix, AsMatrixMut, F8E4M3, Layout, Matmul};
use cuda_sim::Resource;
use half::f16;

use crate::errata::{HOPPER, on, refusal};

/// Sixteen terms of 64 x 64 overflow f16, and the 10,000 that each test takes off brings them back.
const DEPTH: usize = 16;
const SUM: f16 = f16::from_f32_const(55_536.0);
const ADDEND: f16 = f16::from_f32_const(-10_000.0);
const INPUT: f16 = f16::from_f32_const(64.0);

#[test]
fn a_decoding_step_rounds_as_two_rows_do_even_when_tuned_or_captured() {
    on((12, 4), HOPPER, |_, stream, blas| {
        let (x, bias) = (stream.upload(&[INPUT; 8 * DEPTH])?, stream.upload(&[ADDEND; 8])?);
        for rows in [1, 2] {
            let (a, b) = (x.matrix(rows, DEPTH)?, x.matrix(8, DEPTH)?.t());
            let [mut eager, mut replayed] =
                [(); 2].map(|()| stream.alloc_zeroed::<f16>(rows * 8).unwrap());
            let layer = Matmul::new(a, b, eager.matrix_mut(rows, 8)?).bias(&bias);
            assert!(blas.autotune(stream, &layer)?.times().len() > 1);
            blas.matmul(stream, layer)?;
            let layer = Matmul::new(a, b, replayed.matrix_mut(rows, 8)?).bias(&bias);
            stream.replay(
                &stream.capture(&stream.context().graph_pool(), || blas.matmul(stream, layer))?.0,
            )?;
            assert_eq!(stream.download(&eager)?, vec![SUM; rows * 8]);
            assert_eq!(stream.download(&replayed)?, vec![SUM; rows * 8]);
        }
        Ok(())
    });
}

#[test]
fn an_fp8_decoding_step_rounds_once() {
    on((12, 4), HOPPER, |_, stream, blas| {
        let x = stream.upload(&[F8E4M3::from_f32(64.0); 16 * DEPTH])?;
        let (bias, mut y) = (stream.upload(&[ADDEND; 16])?, stream.alloc_zeroed::<f16>(16)?);
        let layer =
            Matmul::new(x.matrix(1, DEPTH)?, x.matrix(16, DEPTH)?.t(), y.matrix_mut(1, 16)?);
        blas.matmul(stream, layer.bias(&bias))?;
        assert_eq!(stream.download(&y)?, [SUM; 16]);
        Ok(())
    });
}

#[test]
fn the_last_route_adds_another_matrix_before_it_rounds() {
    on((13, 1), HOPPER, |sim, stream, blas| {
        let (x, c) = (stream.upload(&[INPUT; 8 * DEPTH])?, stream.upload(&[ADDEND; 64])?);
        let (a, mut d) = (x.matrix(8, DEPTH)?, stream.alloc_zeroed::<f16>(64)?);
        sim.inject(refusal("cublasLtMatmul"));
        blas.matmul(stream, Matmul::new(a, a.t(), d.matrix_mut(8, 8)?).plus(1.0, c.matrix(8, 8)?))?;
        assert_eq!(stream.download(&d)?, [SUM; 64]);
        Ok(())
    });
}

#[test]
fn a_batch_saves_interleaved_preactivations() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (x, bias) = (stream.upload(&[INPUT; 8 * DEPTH])?, stream.upload(&[ADDEND; 8])?);
        let [mut d, mut z] = [(); 2].map(|()| stream.alloc_zeroed::<f16>(128).unwrap());
        let (a, heads) =
            (x.matrix(8, DEPTH)?, Layout::row_major(8, 8).leading_dimension(16).batched(2, 8));
        let layer = Matmul::new(a, a.t(), d.matrix_mut_with(heads)?).bias(&bias);
        let layer =
            layer.activation(Activation::Gelu).save_preactivation(z.matrix_mut_with(heads)?);
        blas.matmul(stream, layer)?;
        assert_eq!([stream.download(&d)?, stream.download(&z)?], [[SUM; 128]; 2]);
        Ok(())
    });
}

#[test]
fn the_unrounded_product_of_a_graph_goes_with_the_graph() {
    on((12, 4), HOPPER, |sim, stream, blas| {
        let (x, bias) = (stream.upload(&[INPUT; 8 * DEPTH])?, stream.upload(&[ADDEND; 8])?);
        let (a, b, mut d) =
            (x.matrix(1, DEPTH)?, x.matrix(8, DEPTH)?.t(), stream.alloc_zeroed::<f16>(8)?);
        let ctx = stream.context();
        let buffers = || ctx.synchronize().map(|()| sim.ledger().count(Resource::DeviceMemory));
        let (before, layer) = (buffers()?, Matmul::new(a, b, d.matrix_mut(1, 8)?).bias(&bias));
        let (graph, ()) = stream.capture(&ctx.graph_pool(), || blas.matmul(stream, layer))?;
        assert!(buffers()? > before);
        drop(graph);
        assert_eq!(buffers()?, before);
        Ok(())
    });
}
