//! Whether cuBLAS's own products have the faults that cuda-blas steers them around.
//!
//! The simulator assumes the worst of each, so those answers are not compared with it.

use std::hint::black_box;

use cuda_sys::cublas::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t, cublasOperation_t as Op, cudaDataType as Type,
};

use crate::lab::*;

/// Two bf16 ones, and four i8 ones.
const BF16_ONES: u32 = 0x3f80_3f80;
const I8_ONES: u32 = 0x0101_0101;

/// Sums of ones, which come to k unless terms are lost.
pub(super) fn sums(lab: &Lab<'_>) -> Result {
    const LINE: i32 = 4112;
    const WORDS: usize = 64 * LINE as usize / 2;
    let (ones, output) = (allocate(4 * WORDS)?, pointer(lab.memory));
    let cases = [
        ("bf16", Type::CUDA_R_16BF, BF16_ONES, &[4096, 4097, 4098, 4104][..]),
        ("i8", Type::CUDA_R_8I, I8_ONES, &[1023, 1024]),
    ];
    // SAFETY: the handles are live, and at most 64 lines of inputs and 64 x 64 outputs are touched.
    unsafe {
        let (handle, [alpha, beta]) =
            (new_blas(lab.stream)?, [&1.0_f32, &0.0].map(std::ptr::from_ref));
        for (name, input, word, depths) in cases {
            cu!(cuMemsetD32Async(ones, word, WORDS, lab.stream))?;
            for (side, k) in depths.iter().flat_map(|&k| [(16, k), (64, k)]) {
                #[rustfmt::skip]
                let queued = blas!(cublasGemmEx(
                    handle, Op::CUBLAS_OP_T, Op::CUBLAS_OP_N, side, side, k, alpha.cast(),
                    pointer(ones), input, LINE, pointer(ones), input, LINE, beta.cast(),
                    output, Type::CUDA_R_32F, side, Compute::CUBLAS_COMPUTE_32F,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT
                ));
                let sum = shown(queued.and_then(|()| lab.read(0)).map(f32::from_bits));
                let question = format!("{k} {name} ones summed in f32, {side} by {side} times");
                lab.note(question, if k > 4096 { format!("~ {sum}") } else { sum });
            }
        }
    }
    Ok(())
}

/// Whether a graph keeps its own copy of a grouped product's shapes, which are given on the host.
pub(super) fn captured_groups(lab: &Lab<'_>) -> Result {
    const OUTPUTS: u64 = 4096;
    const ADDRESSES: u64 = 8192;
    let (stream, ones) = (new_stream()?, lab.memory);
    let addresses = [ones, ones, ones + OUTPUTS, ones + OUTPUTS + 1024];
    let (inputs, outputs) = (pointer(ones + ADDRESSES), pointer(ones + ADDRESSES + 16));
    let (ops, sides, counts, mut depths) = ([Op::CUBLAS_OP_N; 2], [8, 16], [1, 1], [8, 16]);
    let (alpha, beta, single) = ([1.0_f32; 2], [0.0_f32; 2], Type::CUDA_R_32F);
    // SAFETY: the handles are live, and no matrix is over 16 x 16 with either set of depths.
    let sum = unsafe {
        let handle = new_blas(stream)?;
        cu!(cuMemsetD32Async(ones, 1.0_f32.to_bits(), 16 * 16, lab.stream))?;
        cu!(cuMemcpyHtoDAsync_v2(ones + ADDRESSES, addresses.as_ptr().cast(), 32, lab.stream))?;
        lab.synchronize()?;
        let side = sides.as_ptr();
        #[rustfmt::skip]
        let graph = capture(stream, RELAXED, || blas!(cublasGemmGroupedBatchedEx(
            handle, ops.as_ptr(), ops.as_ptr(), side, side, depths.as_ptr(), alpha.as_ptr().cast(),
            inputs, single, side, inputs, single, side, beta.as_ptr().cast(), outputs, single, side,
            2, counts.as_ptr(), Compute::CUBLAS_COMPUTE_32F
        )));
        *black_box(&mut depths) = [4, 4];
        graph
            .and_then(|graph| instantiate(graph))
            .and_then(|executable| cu!(cuGraphLaunch(executable, lab.stream)))
            .and_then(|()| lab.read(OUTPUTS + 1024))
    };
    black_box(&depths);
    let question = "a sum of 16 ones, replayed after the host's k has become 4";
    lab.note(question, format!("~ {}", shown(sum.map(f32::from_bits))));
    Ok(())
}
