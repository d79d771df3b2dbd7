//! Kernels of our own for the products whose epilogue cuBLASLt lacks, or would do wrongly. They are
//! PTX, so they need no NVRTC.

use std::f64::consts::{FRAC_2_PI, LOG2_E};
use std::sync::Mutex;

use cuda_driver::{Buffer, Context, In, InOut, Kernel, LaunchConfig, Module, Result, Stream};
use cuda_sys::cublas::cudaDataType_t as DataType;

use super::job::Job;
use super::problem::{Activation, Addend, Bias, Preactivation, Problem, Summed};
use crate::handle::lock;
use crate::types::{describe, one};
use crate::view::{Address, Layout};

/// The kernels take the addresses and layouts of matrices from the array, since a matrix may start
/// inside its view or outside it. The other parameters make the launch declare those buffers.
type Elements =
    (InOut<u8>, In<u8>, In<u8>, In<u8>, InOut<u8>, In<u8>, InOut<u8>, In<u8>, [u64; 20]);
type Sums = (InOut<u8>, In<u8>, [u64; 5]);

/// A product in scratch memory. See [`Problem::staged`].
pub(super) struct Staged {
    pub(super) buffer: Buffer<u8>,
    pub(super) layout: Layout,
}

impl Staged {
    pub(super) fn address(&self) -> Address {
        Address(self.buffer.as_raw())
    }
}

/// What the kernel adds to the product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addition {
    /// Nothing, since the library has added any `c`.
    None,
    /// The problem's `beta * c`.
    Given,
    /// What `d` holds, which is the result for the earlier terms.
    Output,
}

#[derive(Clone)]
pub(super) struct Epilogue {
    /// The types of the output, of the bias or the matrix that is summed, and of the product.
    types: [DataType; 3],
    elements: Kernel<Elements>,
    sums: Kernel<Sums>,
}

/// Each thread takes several of `count` if there are more than this grid has threads.
fn grid(count: usize) -> LaunchConfig {
    LaunchConfig::new(count.div_ceil(256).min(1 << 16), 256)
}

/// The kernels that have been loaded.
#[derive(Default)]
pub(crate) struct Epilogues(Mutex<Vec<Epilogue>>);

impl Epilogues {
    /// The kernels that finish `problem` from a product of this type. The output is not FP8.
    pub(super) fn find(
        &self,
        context: &Context,
        problem: &Problem,
        product: DataType,
    ) -> Result<Epilogue> {
        let second = match problem.bias {
            Bias::Gradient(Summed::A | Summed::B, _) => problem.types.a,
            Bias::Gradient(Summed::D, _) => product,
            _ => problem.types.bias(),
        };
        let (types, mut loaded) = ([problem.types.d, second, product], lock(&self.0));
        if let Some(found) = loaded.iter().find(|epilogue| epilogue.types == types) {
            return Ok(found.clone());
        }
        // SAFETY: it is text, which the driver checks.
        let module = unsafe { Module::load(context, source(types).as_bytes()) }?;
        let (elements, sums) =
            (module.kernel("cuda_blas_epilogue")?, module.kernel("cuda_blas_sums")?);
        let epilogue = Epilogue { types, elements, sums };
        loaded.push(epilogue.clone());
        Ok(epilogue)
    }
}

impl Epilogue {
    /// Queues what is left of `job` once its product is in `d`, or is `staged`.
    ///
    /// # Safety
    ///
    /// The job has a plan, and these kernels were found for it and for the type of that product.
    pub(super) unsafe fn finish(
        &self,
        stream: &Stream,
        job: &mut Job<'_>,
        addition: Addition,
        mut staged: Option<&mut Staged>,
    ) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe {
            if !job.problem.d.is_empty() && (addition != Addition::None || !job.problem.only_sums())
            {
                self.run(stream, job, addition, staged.as_deref_mut())?;
            }
            match job.problem.bias {
                Bias::Gradient(which, 1..) => self.sum(stream, job, which, staged.as_deref()),
                _ => Ok(()),
            }
        }
    }

    /// Queues `d = activation(product + beta * c + bias)` or its training forms. The product is
    /// what `d` holds, or `alpha` times what is `staged`.
    ///
    /// # Safety
    ///
    /// As for [`finish`](Self::finish), and the output is not empty.
    unsafe fn run(
        &self,
        stream: &Stream,
        job: &mut Job<'_>,
        addition: Addition,
        staged: Option<&mut Staged>,
    ) -> Result<()> {
        let problem = job.problem;
        let (pointers, output, one) = (job.pointers, problem.d, one(problem.types.scalar));
        let z = problem.preactivation.layout().unwrap_or(output);
        let (product, product_address, alpha, alpha_buffer) = match &staged {
            None => (output, pointers.d, one, None),
            Some(it) => (it.layout, it.address(), job.scalars[0], job.factors[0]),
        };
        let (beta, beta_buffer) = match addition {
            Addition::None => (0, None),
            Addition::Given => (job.scalars[1], job.factors[1]),
            Addition::Output => (one, None),
        };
        let (addend, addend_address) = match (addition, problem.addend) {
            (Addition::Given, Addend::Separate(c)) => (c, pointers.c),
            _ => (output, pointers.d),
        };
        // The sums of a bias gradient are taken before `d` is rounded.
        let updates_product =
            staged.is_some() && matches!(problem.bias, Bias::Gradient(Summed::D, _));
        let count = output.count * output.outer * output.inner;
        let activation = match problem.activation {
            None => 0,
            Some(Activation::Relu) => 1,
            Some(Activation::Gelu) => 2,
        };
        let z_use = match problem.preactivation {
            Preactivation::None => 0,
            Preactivation::Saved(_) => 1,
            Preactivation::Given(_) => 2,
        };
        #[rustfmt::skip]
        let words = [
            count, output.inner, output.outer,
            output.leading, output.stride, pointers.d.0 as usize,
            addend.leading, addend.stride, addend_address.0 as usize,
            z.leading, z.stride, pointers.preactivation.0 as usize,
            beta as usize, activation, z_use,
            product.leading, product.stride, product_address.0 as usize,
            alpha as usize, updates_product.into(),
        ];
        let bias =
            job.bias.input.filter(|_| matches!(problem.bias, Bias::Row(_) | Bias::Column(_)));
        let (saved, given) =
            (job.preactivation.output.as_mut().map(|z| z.view_mut()), job.preactivation.input);
        let (d, c, staged) = (job.d.view_mut(), job.c, staged.map(|it| it.buffer.view_mut()));
        let words = words.map(|x| x as u64);
        let args = (d, c, bias, beta_buffer, saved, given, staged, alpha_buffer, words);
        // SAFETY: each thread touches only elements of the operands, and no two the same output.
        unsafe { stream.launch_unchecked(&self.elements, grid(count), args) }
    }

    /// Queues the bias gradient.
    ///
    /// # Safety
    ///
    /// As for [`finish`](Self::finish), and the job has that gradient.
    unsafe fn sum(
        &self,
        stream: &Stream,
        job: &mut Job<'_>,
        which: Summed,
        staged: Option<&Staged>,
    ) -> Result<()> {
        let problem = job.problem;
        let (address, owner) = match (which, staged) {
            (Summed::A, _) => (job.pointers.a, job.inputs[0]),
            (Summed::B, _) => (job.pointers.b, job.inputs[1]),
            (Summed::D, None) => (job.pointers.d, job.d.view()),
            (Summed::D, Some(staged)) => (staged.address(), staged.buffer.view()),
        };
        let d = staged.map_or(problem.d, |staged| staged.layout);
        let matrix = Problem { d, ..problem }.summed(which);
        let [_, down, across] = matrix.strides();
        let words = [matrix.rows(), matrix.columns(), down, across, address.0 as usize];
        let args =
            (job.bias.output.as_mut().map(|sums| sums.view_mut()), owner, words.map(|x| x as u64));
        // SAFETY: each thread reads a row of the matrix, and writes that row's element.
        unsafe { stream.launch_unchecked(&self.sums, grid(matrix.rows()), args) }
    }
}

fn source([output, bias, product]: [DataType; 3]) -> String {
    let (sum, zero, multiply_add, gelu) = match output {
        DataType::CUDA_R_32I => ("s32", "0", "mad.lo.s32", String::new()),
        DataType::CUDA_R_64F => ("f64", "0d0000000000000000", "fma.rn.f64", gelu(true)),
        _ => ("f32", "0f00000000", "fma.rn.f32", gelu(false)),
    };
    let load = |element| match element {
        DataType::CUDA_R_16F => "ld.b16 %narrow, [%from]; cvt.f32.f16 %y, %narrow;",
        DataType::CUDA_R_16BF => {
            "ld.u16 %word, [%from]; shl.b32 %word, %word, 16; mov.b32 %y, %word;"
        }
        DataType::CUDA_R_32F if output == DataType::CUDA_R_32I => {
            "ld.f32 %single, [%from]; cvt.rni.s32.f32 %y, %single;"
        }
        _ => "ld.$SUM %y, [%from];",
    };
    let store = match output {
        DataType::CUDA_R_16F => "cvt.rn.f16.f32 %narrow, %x; st.b16 [%to], %narrow;",
        // Rounds to nearest even by hand, since `cvt` has bf16 only from PTX 7 and sm_80.
        DataType::CUDA_R_16BF => {
            "mov.b32 %word, %x; bfe.u32 %thread, %word, 16, 1; add.u32 %word, %word, %thread;
             add.u32 %word, %word, 0x7fff; shr.u32 %word, %word, 16; setp.nan.f32 %p, %x, %x;
             selp.b32 %word, 0x7fff, %word, %p; st.u16 [%to], %word;"
        }
        _ => "st.$SUM [%to], %x;",
    };
    let [size, bias_size, product_size] =
        [output, bias, product].map(|element| describe(element).1.to_string());
    let words = [
        ("$LOAD", load(output)),
        ("$BIAS_LOAD", load(bias)),
        ("$PRODUCT_LOAD", load(product)),
        ("$PRODUCT_SIZE", &product_size),
        ("$TIMES", if output == DataType::CUDA_R_32I { "mul.lo.s32" } else { "mul.rn.$SUM" }),
        ("$STORE", store),
        ("$GELU", &gelu),
        ("$MULTIPLY_ADD", multiply_add),
        ("$SIZE", &size),
        ("$BIAS_SIZE", &bias_size),
        ("$ZERO", zero),
        ("$SUM", sum),
    ];
    let template = String::from(include_str!("epilogue.ptx"));
    words.into_iter().fold(template, |source, (word, text)| source.replace(word, text))
}

/// GELU's tanh form is `z * s`, where `s = 1 / (1 + e^t)` and `t = -2√(2/π) (z + 0.044715 z³)`.
/// This sets `%x` to that, or if `%backward` multiplies it by the derivative, `s - z s (1 - s) t'`.
fn gelu(is_double: bool) -> String {
    let number = |value: f64| match is_double {
        true => format!("0d{:016X}", value.to_bits()),
        false => format!("0f{:08X}", (value as f32).to_bits()),
    };
    let (factor, one) = (-2.0 * FRAC_2_PI.sqrt(), number(1.0));
    let [linear, cubic, slope] = [factor, factor * 0.044_715, factor * 3.0 * 0.044_715].map(number);
    let exponential = if is_double {
        // PTX has none for f64. This sums the series of e^(t/1024), and squares that ten times.
        let [low, high, shrink] = [-1.0, 1.0, 1.0 / 1024.0].map(number);
        let term = |n: u8| {
            format!(
                "mul.f64 %y, %y, %t; fma.rn.f64 %y, %y, {}, {one};\n",
                number(1.0 / f64::from(n))
            )
        };
        format!(
            "mul.f64 %t, %t, {shrink}; max.f64 %t, %t, {low}; min.f64 %t, %t, {high};
             mov.f64 %y, {one};\n{}{}",
            (1..=18).rev().map(term).collect::<String>(),
            "mul.f64 %y, %y, %y;\n".repeat(10),
        )
    } else {
        format!("mul.f32 %t, %t, {}; ex2.approx.f32 %y, %t;", number(LOG2_E))
    };
    format!(
        "mul.$SUM %t, %z, %z; fma.rn.$SUM %t, %t, {cubic}, {linear}; mul.$SUM %t, %t, %z;
         {exponential}
         add.$SUM %y, %y, {one}; div.rn.$SUM %x, %x, %y;
         @!%backward bra STORE;
         rcp.rn.$SUM %y, %y; sub.$SUM %y, %y, {one}; mul.$SUM %y, %y, %z;
         mul.$SUM %t, %z, %z; fma.rn.$SUM %t, %t, {slope}, {linear};
         fma.rn.$SUM %t, %t, %y, {one}; mul.$SUM %x, %x, %t;"
    )
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    #[ignore = "needs `cargo xtask toolkits`"]
    fn ptxas_assembles_every_form() {
        let cache = std::env::var("CUDA_SAFE_TOOLKITS").unwrap();
        let (single, integer) = (DataType::CUDA_R_32F, DataType::CUDA_R_32I);
        let halves = [DataType::CUDA_R_16BF, DataType::CUDA_R_16F];
        let same = [single, halves[0], halves[1], DataType::CUDA_R_64F, integer].map(|it| [it; 3]);
        let mixed = halves
            .map(|half| [[single, half, single], [half, half, single], [half, single, single]]);
        let all = same.into_iter().chain(mixed.concat()).chain([[integer, integer, single]]);
        for text in all.map(source).chain([include_str!("../routines/mirror.ptx").into()]) {
            let output = Command::new(format!("{cache}/12.9/nvidia/cuda_nvcc/bin/ptxas"))
                .args(["-arch=sm_90", "-Werror", "-o", "/dev/null", "--input-as-string"])
                .arg(text)
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}
