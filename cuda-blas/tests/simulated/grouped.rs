//! Which grouped products cuBLAS is given in one call.

use cuda_blas::{AsMatrix, AsMatrixMut, Blas, Layout, Result};
use cuda_driver::{Buffer, Stream};
use half::bf16;

use crate::errata::{BLACKWELL, HOPPER, on};

/// Multiplies rows of `k` ones, which start at `offset`, into 8 x 8 outputs in two groups.
fn two_groups(
    blas: &Blas,
    stream: &Stream,
    ones: &Buffer<bf16>,
    [offset, k, split]: [usize; 3],
    output: &mut Buffer<bf16>,
) -> Result<()> {
    let layout = Layout::row_major(8, k).leading_dimension(k.next_multiple_of(8));
    let x = ones.slice(offset..)?.matrix_with(layout)?;
    let (top, bottom) = output.matrix_mut(8, 8)?.split_at_row(split)?;
    let products = [(x.slice(..split, ..)?, x.t(), top), (x.slice(split.., ..)?, x.t(), bottom)];
    blas.gemm_grouped(stream, 1.0, 0.0, products)
}

fn check(version: (u8, u8), device: (u8, u8), shape @ [_, k, _]: [usize; 3]) {
    on(version, device, |_, stream, _| {
        let (ones, mut output) = (stream.upload(&[bf16::ONE; 2048])?, stream.alloc_zeroed(64)?);
        two_groups(&Blas::new(stream.context())?, stream, &ones, shape, &mut output)?;
        assert_eq!(stream.download(&output)?, [bf16::from_f32(k as f32); 64]);
        Ok(())
    });
}

#[test]
fn groups_keep_the_end_of_an_uneven_k() {
    for split in [3, 4] {
        check((13, 1), HOPPER, [0, 129, split]);
    }
}

#[test]
fn groups_are_right_beside_another_user_of_tensor_memory() {
    check((13, 1), BLACKWELL, [0, 8, 4]);
}

#[test]
fn groups_are_right_where_the_grouped_kernels_are_wrong() {
    for (version, device) in [((13, 4), HOPPER), ((13, 8), BLACKWELL)] {
        check(version, device, [0, 8, 3]);
    }
}

#[test]
fn groups_need_no_alignment_whatever_k_is() {
    for (offset, k) in [(1, 3), (2, 6)] {
        check((13, 1), HOPPER, [offset, k, 3]);
    }
}

#[test]
fn captured_groups_of_unequal_shapes_need_no_host_memory() {
    on((13, 1), HOPPER, |_, stream, blas| {
        let (ones, mut output) = (stream.upload(&[bf16::ONE; 64])?, stream.alloc_zeroed(64)?);
        let (graph, ()) = stream.capture(&stream.context().graph_pool(), || {
            two_groups(blas, stream, &ones, [0, 8, 3], &mut output)
        })?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&output)?, [bf16::from_f32(8.0); 64]);
        Ok(())
    });
}
