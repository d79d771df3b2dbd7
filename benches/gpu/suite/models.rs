//! The products of today's language models: FP8 with many scales, and groups of experts.

use std::cell::RefCell;

use cuda_safe::blas::{AsMatrix, AsMatrixMut, Blas, F8E4M3, Layout, Matmul, Scales};
use cuda_safe::driver::{Buffer, ComputeCapability, Device, Stream};
use cuda_safe::half::bf16;
use cuda_safe::sys::Cublas;
use cuda_safe::sys::cublas::{cublasComputeType_t, cublasOperation_t, cudaDataType};
use cuda_safe::sys::cublaslt::cublasLtMatmulMatrixScale_t as Mode;
use cuda_safe::sys::driver::CUdeviceptr;

use super::gemm::matmul;
use super::kernels::Shape;
use super::product::Product;
use super::raw::{GemmEx, LtMatmul, RawGemm, call};
use super::{Benchmark, Comparison, Gpu, Result, Scale};

const COMPUTE: cublasComputeType_t = cublasComputeType_t::CUBLAS_COMPUTE_32F;
const TOLERANCE: f64 = 2e-2;

/// Each expert's part of the weights' rows, in sixteenths.
const SHARES: [usize; 8] = [1, 3, 2, 1, 4, 1, 2, 2];

type Prepare = fn(&Gpu, Shape) -> Result<Comparison>;

pub(super) fn all(scale: Scale) -> Vec<Benchmark> {
    let version = Cublas::get().map_or((0, 0), |it| (it.version().major(), it.version().minor()));
    let device = Device::new(0).map(|device| device.compute_capability());
    let has_scales =
        version >= (12, 9) && device.as_ref().is_ok_and(|it| *it == ComputeCapability::new(9, 0));
    let has_groups = version >= (12, 5) && device.is_ok_and(|it| it.major() >= 8);
    let no_scales =
        (!has_scales).then_some("needs compute capability 9.0 exactly, and cuBLAS 12.9");
    let no_groups = (!has_groups).then_some("needs compute capability 8.0, and cuBLAS 12.5");
    let kinds: [(&str, Option<&str>, Prepare); 3] = [
        ("fp8-rows", no_scales, |gpu, shape| scaled(gpu, shape, false)),
        ("fp8-blocks", no_scales, |gpu, shape| scaled(gpu, shape, true)),
        ("bf16-grouped", no_groups, grouped),
    ];
    let full = [(64, 14336, 4096), (512, 14336, 4096), (4096, 4096, 4096)];
    let shapes = scale.pick(&full[..], &[(8, 128, 48)]);
    let mut benchmarks = Vec::new();
    for (name, obstacle, prepare) in kinds {
        for shape in shapes.iter().map(|&(m, n, k)| Shape { m, n, k }) {
            let benchmark =
                Benchmark::new(format!("gemm/{name}/{shape}"), move |gpu| prepare(gpu, shape));
            benchmarks.push(Benchmark { obstacle, ..benchmark });
        }
    }
    benchmarks
}

/// Row-wise scales, or DeepSeek's blocks. Those of the two inputs cancel, for the check's sake.
fn scaled(gpu: &Gpu, shape: Shape, has_blocks: bool) -> Result<Comparison> {
    let (Shape { m, n, k }, blas) = (shape, Blas::new(gpu.context())?);
    let product = Product::<F8E4M3, bf16>::new(gpu, shape, true, TOLERANCE)?;
    let (depth, padded) = (k.div_ceil(128), k.div_ceil(128).next_multiple_of(4));
    let [a_len, b_len] = if has_blocks { [m * depth, n.div_ceil(128) * padded] } else { [m, n] };
    let upload = || -> Result<_> {
        Ok([gpu.stream.upload(&vec![2.0; a_len])?, gpu.stream.upload(&vec![0.5; b_len])?])
    };
    let ([of_a, of_b], theirs) = (upload()?, upload()?);
    let ours = product.timer(move |stream, inputs, c| {
        let unscaled: Matmul<'_, F8E4M3, F8E4M3, bf16> = matmul(shape, inputs, c)?;
        let layer = if has_blocks {
            let squares = Layout::column_major(depth, n.div_ceil(128)).leading_dimension(padded);
            let lines = Scales::Blocks1x128(of_a.matrix(depth, m)?.t());
            unscaled.scales(lines, Scales::Blocks128x128(of_b.matrix_with(squares)?))
        } else {
            unscaled.scales(Scales::RowWise(of_a.view()), Scales::RowWise(of_b.view()))
        };
        Ok(blas.matmul(stream, layer)?)
    })?;
    let modes = match has_blocks {
        true => [
            Mode::CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
            Mode::CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
        ],
        false => [Mode::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F; 2],
    };
    let scales = [0, 1].map(|input| (modes[input], theirs[input].as_raw()));
    let raw = LtMatmul::scaled(&gpu.stream, product.problem(COMPUTE), Some(scales))?;
    let baseline = product.raw_timer(raw)?.keeping(theirs);
    Ok(Comparison { ours, baseline, baseline_name: "raw cuBLASLt", target: Some(0.99) })
}

/// Each expert has weights of its own and of its own size, and writes those columns of the output.
fn grouped(gpu: &Gpu, shape: Shape) -> Result<Comparison> {
    let (Shape { m, n, k }, blas) = (shape, Blas::new(gpu.context())?);
    let product = Product::<bf16, bf16>::new(gpu, shape, true, TOLERANCE)?;
    let widths = SHARES.map(|share| share * n / 16);
    let ours = product.timer(move |stream, [a, w], c| {
        let (a, mut w, mut c) = (a.matrix(m, k)?, w.matrix(n, k)?.t(), c.matrix_mut(m, n)?);
        let mut products = Vec::with_capacity(widths.len());
        for width in widths {
            let (share, rest) = c.split_at_column(width)?;
            products.push((a, w.slice(.., ..width)?, share));
            (w, c) = (w.slice(.., width..)?, rest);
        }
        Ok(blas.gemm_grouped(stream, 1.0, 0.0, products)?)
    })?;
    let baseline = product.raw_timer(RawGrouped {
        gemm: GemmEx::new(&gpu.stream, product.problem(COMPUTE))?,
        stream: gpu.stream.clone(),
        addresses: RefCell::new(gpu.stream.alloc_zeroed(3 * SHARES.len())?),
        shape,
        widths,
    })?;
    Ok(Comparison { ours, baseline, baseline_name: "raw cuBLAS", target: Some(0.99) })
}

/// Through `cublasGemmGroupedBatchedEx`. Routing changes on each step, so it uploads the addresses.
struct RawGrouped {
    gemm: GemmEx,
    stream: Stream,
    addresses: RefCell<Buffer<CUdeviceptr>>,
    shape: Shape,
    widths: [usize; SHARES.len()],
}

impl RawGemm for RawGrouped {
    #[rustfmt::skip]
    unsafe fn run(&self, [a, w, c]: [CUdeviceptr; 3]) -> Result {
        const COUNT: usize = SHARES.len();
        let (Shape { m, n, k }, mut addresses) = (self.shape, self.addresses.borrow_mut());
        let start = |expert| 2 * self.widths[..expert].iter().sum::<usize>() as u64;
        let each = |address: &dyn Fn(usize) -> u64| -> [u64; COUNT] { std::array::from_fn(address) };
        let listed = [each(&|e| w + start(e) * k as u64), [a; COUNT], each(&|e| c + start(e))];
        self.stream.upload_into(listed.as_flattened(), &mut *addresses)?;
        let array = |index: usize| addresses.as_raw() as usize + 8 * COUNT * index;
        let [m, n, k, ones] = [m, n, k, 1].map(|size| [size as i32; COUNT]);
        let [transposed, plain] =
            [cublasOperation_t::CUBLAS_OP_T, cublasOperation_t::CUBLAS_OP_N].map(|op| [op; COUNT]);
        let (widths, kind) = (self.widths.map(|width| width as i32), cudaDataType::CUDA_R_16BF);
        // SAFETY: promised by the caller, and each array has an entry for each expert.
        unsafe {
            call!(self.gemm.api, cublasGemmGroupedBatchedEx(
                self.gemm.handle, transposed.as_ptr(), plain.as_ptr(),
                widths.as_ptr(), m.as_ptr(), k.as_ptr(), [1.0_f32; COUNT].as_ptr().cast(),
                array(0) as _, kind, k.as_ptr(), array(1) as _, kind, k.as_ptr(),
                [0.0_f32; COUNT].as_ptr().cast(), array(2) as _, kind, n.as_ptr(),
                COUNT as i32, ones.as_ptr(), COMPUTE,
            ))
        }
    }
}
