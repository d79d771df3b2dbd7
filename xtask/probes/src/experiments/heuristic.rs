//! Which problems cuBLASLt's heuristic has an algorithm for. No product is computed.
//!
//! Matrices are column-major, as cuBLASLt's are. Types are listed as A, B, C and D.

use std::collections::BTreeSet;
use std::ptr;

use cuda_sys::cublas::{cublasComputeType_t as Compute, cublasOperation_t as Op, cudaDataType};
use cuda_sys::cublaslt::{
    cublasLtEpilogue_t as Epilogue, cublasLtHandle_t, cublasLtMatmulAlgo_t,
    cublasLtMatmulAlgoConfigAttributes_t as Config, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulHeuristicResult_t, cublasLtMatmulMatrixScale_t as Scale,
    cublasLtMatmulPreferenceAttributes_t as Wish, cublasLtMatrixLayoutAttribute_t as Storage,
};

use crate::lab::*;

#[derive(Clone, Copy, PartialEq)]
struct Type(&'static str, cudaDataType);

const F64: Type = Type("f64", cudaDataType::CUDA_R_64F);
const F32: Type = Type("f32", cudaDataType::CUDA_R_32F);
const F16: Type = Type("f16", cudaDataType::CUDA_R_16F);
const BF16: Type = Type("bf16", cudaDataType::CUDA_R_16BF);
const E4M3: Type = Type("e4m3", cudaDataType::CUDA_R_8F_E4M3);
const E5M2: Type = Type("e5m2", cudaDataType::CUDA_R_8F_E5M2);
const I8: Type = Type("i8", cudaDataType::CUDA_R_8I);
const I32: Type = Type("i32", cudaDataType::CUDA_R_32I);

const FP8: [Type; 4] = [E4M3, E4M3, BF16, BF16];
const INTEGERS: [Type; 4] = [I8, I8, I32, I32];

#[derive(Clone, Copy)]
struct Problem {
    types: [Type; 4],
    transposed: [bool; 2],
    /// `m`, `n` and `k`.
    shape: [u64; 3],
    /// Added to each leading dimension, which is otherwise the next multiple of 16.
    padding: [u64; 4],
    /// Of each matrix's address, in bytes.
    alignment: [u32; 4],
    epilogue: Epilogue,
    scale_modes: Option<[Scale; 2]>,
    /// Makes it a batch of two, with this stride between the epilogue's auxiliary matrices.
    aux_stride: Option<i64>,
}

impl Problem {
    /// What all types are said to support.
    fn of(types: [Type; 4]) -> Self {
        Self {
            types,
            transposed: [true, false],
            shape: [256; 3],
            padding: [0; 4],
            alignment: [256; 4],
            epilogue: Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
            scale_modes: None,
            aux_stride: None,
        }
    }
}

struct Heuristic<'a> {
    lab: &'a Lab<'a>,
    handle: cublasLtHandle_t,
}

/// Calls one of the `SetAttribute` functions with a value of the attribute's type.
macro_rules! set {
    ($function:ident, $object:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        lt!($function($object, $attribute, ptr::from_ref(&value).cast(), size_of_val(&value)))
    }};
}

impl<'a> Heuristic<'a> {
    fn new(lab: &'a Lab<'a>) -> Result<Self> {
        // SAFETY: the output is valid.
        Ok(Self { lab, handle: made(|out| unsafe { lt!(cublasLtCreate(out)) })? })
    }

    fn ask(&self, details: impl std::fmt::Display, problem: Problem) {
        let types = problem.types.map(|Type(name, _)| name).join(" ");
        self.lab.note(format!("{types}, {details}"), shown(self.search(problem)));
    }

    fn search(&self, problem: Problem) -> Result<String> {
        let best = self.candidates(problem, 1)?.pop();
        Ok(best.map_or("none".into(), |best| format!("ok ~ {}", identify(&best))))
    }

    fn candidates(&self, problem: Problem, limit: i32) -> Result<Vec<cublasLtMatmulAlgo_t>> {
        let Problem { types, transposed, shape: [m, n, k], .. } = problem;
        let (compute, scalars) = match types[3] {
            F64 => (Compute::CUBLAS_COMPUTE_64F, F64),
            I32 => (Compute::CUBLAS_COMPUTE_32I, I32),
            I8 => (Compute::CUBLAS_COMPUTE_32I, F32),
            _ => (Compute::CUBLAS_COMPUTE_32F, F32),
        };
        let stored = |transposed, rows, columns| match transposed {
            true => (columns, rows),
            false => (rows, columns),
        };
        let shapes = [stored(transposed[0], m, k), stored(transposed[1], k, n), (m, n), (m, n)];
        // SAFETY: the outputs are valid, each attribute has its documented type, and the search
        // reads no device memory.
        unsafe {
            let operation = made(|out| lt!(cublasLtMatmulDescCreate(out, compute, scalars.1)))?;
            self.describe(operation, problem)?;
            let [a, b, c, d] = [0, 1, 2, 3].map(|index| {
                let (Type(_, element), (rows, columns)) = (types[index], shapes[index]);
                let leading = (rows.next_multiple_of(16) + problem.padding[index]) as i64;
                let layout = made(|out| {
                    lt!(cublasLtMatrixLayoutCreate(out, element, rows, columns, leading))
                })?;
                if problem.aux_stride.is_some() {
                    let count = Storage::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
                    set!(cublasLtMatrixLayoutSetAttribute, layout, count, 2_i32)?;
                    let stride = Storage::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET;
                    set!(
                        cublasLtMatrixLayoutSetAttribute,
                        layout,
                        stride,
                        leading * columns as i64
                    )?;
                }
                Result::Ok(layout)
            });
            let (a, b, c, d) = (a?, b?, c?, d?);

            let wishes = made(|out| lt!(cublasLtMatmulPreferenceCreate(out)))?;
            let workspace = Wish::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(cublasLtMatmulPreferenceSetAttribute, wishes, workspace, 32_u64 << 20)?;
            let alignments = [
                Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
            ];
            for (wish, bytes) in alignments.into_iter().zip(problem.alignment) {
                set!(cublasLtMatmulPreferenceSetAttribute, wishes, wish, bytes)?;
            }

            let mut results = vec![cublasLtMatmulHeuristicResult_t::default(); limit as usize];
            let (handle, room) = (self.handle, results.as_mut_ptr());
            let found = made(|out| {
                lt!(cublasLtMatmulAlgoGetHeuristic(
                    handle, operation, a, b, c, d, wishes, limit, room, out
                ))
            })?;
            Ok(results[..found as usize].iter().map(|result| result.algo).collect())
        }
    }

    /// # Safety
    ///
    /// The descriptor is live.
    unsafe fn describe(
        &self,
        operation: cuda_sys::cublaslt::cublasLtMatmulDesc_t,
        problem: Problem,
    ) -> Result {
        macro_rules! attribute {
            ($name:ident, $value:expr) => {
                set!(cublasLtMatmulDescSetAttribute, operation, Attribute::$name, $value)
            };
        }
        let [a, b] =
            problem.transposed.map(|it| if it { Op::CUBLAS_OP_T } else { Op::CUBLAS_OP_N });
        // The search looks only at whether an address is set, and at its alignment.
        let address = self.lab.memory;
        // SAFETY: promised by the caller, and each attribute has its documented type.
        unsafe {
            attribute!(CUBLASLT_MATMUL_DESC_TRANSA, a)?;
            attribute!(CUBLASLT_MATMUL_DESC_TRANSB, b)?;
            attribute!(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue)?;
            let name =
                EPILOGUES.iter().find(|(_, it)| *it == problem.epilogue).map_or("", |it| it.0);
            if name.contains("BIAS") || name.contains("BGRAD") {
                attribute!(CUBLASLT_MATMUL_DESC_BIAS_POINTER, address)?;
            }
            if ["AUX", "DRELU", "DGELU"].iter().any(|part| name.contains(part)) {
                attribute!(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, address)?;
                let leading = problem.shape[0].next_multiple_of(128) as i64;
                attribute!(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, leading)?;
                if let Some(stride) = problem.aux_stride {
                    attribute!(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, stride)?;
                }
            }
            if let Some([a, b]) = problem.scale_modes {
                attribute!(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, a)?;
                attribute!(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, b)?;
                attribute!(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, address)?;
                attribute!(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, address)?;
            }
        }
        Ok(())
    }
}

/// NVIDIA's lists of defects name an algorithm by these.
fn identify(algorithm: &cublasLtMatmulAlgo_t) -> String {
    let [id, splits, stages] = [
        Config::CUBLASLT_ALGO_CONFIG_ID,
        Config::CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
        Config::CUBLASLT_ALGO_CONFIG_STAGES_ID,
    ]
    .map(|which| {
        // SAFETY: the outputs are valid, and each of these has 32 bits.
        shown(made(|out: &mut i32| unsafe {
            let out = ptr::from_mut(out).cast();
            lt!(cublasLtMatmulAlgoConfigGetAttribute(algorithm, which, out, 4, &mut 0))
        }))
    });
    format!("algorithm {id}, splits {splits}, stages {stages}")
}

pub(super) fn types(lab: &Lab<'_>) -> Result {
    let heuristic = Heuristic::new(lab)?;
    let ask = |types| heuristic.ask("plain", Problem::of(types));
    for input in [F64, F32, F16, BF16, I8] {
        for output in [F64, F32, F16, BF16, I8, I32] {
            ask([input, input, output, output]);
        }
    }
    for (a, b) in [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2)] {
        for c in [F32, F16, BF16] {
            [c, E4M3, E5M2].into_iter().for_each(|d| ask([a, b, c, d]));
        }
        ask([a, b, E4M3, E4M3]);
    }
    Ok(())
}

/// Transposes, sizes, leading dimensions and alignments, one at a time.
pub(super) fn layouts(lab: &Lab<'_>) -> Result {
    let heuristic = Heuristic::new(lab)?;
    for (types, least) in [([F32; 4], 4), ([BF16; 4], 2), (FP8, 2), (INTEGERS, 1)] {
        let base = Problem::of(types);
        for name in ["NN", "NT", "TT"] {
            let transposed = [name.starts_with('T'), name.ends_with('T')];
            heuristic.ask(name, Problem { transposed, ..base });
        }
        for (index, name) in ["m", "n", "k"].into_iter().enumerate() {
            for size in [1, 2, 4, 8, 16, 17] {
                let mut problem = base;
                problem.shape[index] = size;
                heuristic.ask(format!("{name} of {size}"), problem);
            }
        }
        for (name, indices) in [("A", 0..1), ("B", 1..2), ("C and D", 2..4)] {
            for padding in [1, 2, 4, 8] {
                let mut problem = base;
                problem.padding[indices.clone()].fill(padding);
                heuristic.ask(format!("{name} padded by {padding}"), problem);
            }
            for bytes in [1, 2, 4, 8, 16].into_iter().filter(|&bytes| bytes >= least) {
                let mut problem = base;
                problem.alignment[indices.clone()].fill(bytes);
                heuristic.ask(format!("{name} aligned to {bytes}"), problem);
            }
        }
    }
    // Some versions compute a wrong product where the splits do not divide k.
    for shape @ [m, n, k] in [[16, 16, 4097], [128, 128, 4097], [768, 8, 4097], [64, 64, 32_769]] {
        heuristic.ask(format!("{m} by {n} by {k}"), Problem { shape, ..Problem::of([BF16; 4]) });
    }
    Ok(())
}

const EPILOGUES: [(&str, Epilogue); 15] = [
    ("BIAS", Epilogue::CUBLASLT_EPILOGUE_BIAS),
    ("RELU", Epilogue::CUBLASLT_EPILOGUE_RELU),
    ("RELU_BIAS", Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS),
    ("GELU", Epilogue::CUBLASLT_EPILOGUE_GELU),
    ("GELU_BIAS", Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS),
    ("RELU_AUX", Epilogue::CUBLASLT_EPILOGUE_RELU_AUX),
    ("RELU_AUX_BIAS", Epilogue::CUBLASLT_EPILOGUE_RELU_AUX_BIAS),
    ("GELU_AUX", Epilogue::CUBLASLT_EPILOGUE_GELU_AUX),
    ("GELU_AUX_BIAS", Epilogue::CUBLASLT_EPILOGUE_GELU_AUX_BIAS),
    ("DRELU", Epilogue::CUBLASLT_EPILOGUE_DRELU),
    ("DRELU_BGRAD", Epilogue::CUBLASLT_EPILOGUE_DRELU_BGRAD),
    ("DGELU", Epilogue::CUBLASLT_EPILOGUE_DGELU),
    ("DGELU_BGRAD", Epilogue::CUBLASLT_EPILOGUE_DGELU_BGRAD),
    ("BGRADA", Epilogue::CUBLASLT_EPILOGUE_BGRADA),
    ("BGRADB", Epilogue::CUBLASLT_EPILOGUE_BGRADB),
];

pub(super) fn epilogues(lab: &Lab<'_>) -> Result {
    let heuristic = Heuristic::new(lab)?;
    let fp8_to = |c, d| [E4M3, E4M3, c, d];
    let wide = [[F64; 4], [F32; 4], [F16; 4], [BF16; 4], [BF16, BF16, F32, F32], INTEGERS];
    for types in wide.into_iter().chain([FP8, fp8_to(F32, F32), fp8_to(BF16, E4M3)]) {
        for (name, epilogue) in EPILOGUES {
            let problem = Problem { epilogue, ..Problem::of(types) };
            heuristic.ask(name, problem);
            if name.starts_with("BGRAD") {
                heuristic
                    .ask(format!("{name}, NT"), Problem { transposed: [false, true], ..problem });
            } else if name == "GELU_BIAS" {
                // A model's layer at one token.
                heuristic
                    .ask(format!("{name}, n of 1"), Problem { shape: [256, 1, 256], ..problem });
            }
        }
    }
    // The manual asks only for a multiple of 8, but cuBLASLt has a message that demands more.
    for stride in [256 * 256, 256] {
        let epilogue = Epilogue::CUBLASLT_EPILOGUE_GELU_AUX;
        let problem = Problem { epilogue, aux_stride: Some(stride), ..Problem::of([BF16; 4]) };
        let answer = shown(heuristic.search(problem));
        lab.note(format!("GELU_AUX at a batch stride of {stride}"), format!("~ {answer}"));
    }
    Ok(())
}

pub(super) fn scales(lab: &Lab<'_>) -> Result {
    const MODES: [(&str, Scale); 5] = [
        ("SCALAR", Scale::CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F),
        ("OUTER_VEC", Scale::CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F),
        ("VEC128", Scale::CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F),
        ("BLK128x128", Scale::CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F),
        ("VEC32", Scale::CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0),
    ];
    let heuristic = Heuristic::new(lab)?;
    for (a_name, a) in MODES {
        for (b_name, b) in MODES {
            let name = format!("{a_name} by {b_name}");
            let problem = Problem { scale_modes: Some([a, b]), ..Problem::of(FP8) };
            heuristic.ask(&name, problem);
            // The manual asks for a multiple of 4, and TransformerEngine for one of 8.
            if b_name == "VEC128" && a_name.contains("128") {
                for n in [4, 8, 12] {
                    heuristic.ask(
                        format!("{name}, n of {n}"),
                        Problem { shape: [256, n, 256], ..problem },
                    );
                }
            }
            if a == b {
                heuristic.ask(&name, Problem { types: [E4M3, E4M3, F32, F32], ..problem });
                heuristic.ask(&name, Problem { types: [E4M3, E4M3, BF16, E4M3], ..problem });
                let epilogue = Epilogue::CUBLASLT_EPILOGUE_BIAS;
                heuristic.ask(format!("{name}, BIAS"), Problem { epilogue, ..problem });
                heuristic
                    .ask(format!("{name}, n of 1"), Problem { shape: [256, 1, 256], ..problem });
            }
        }
    }
    Ok(())
}

/// A GEMM does not say how it splits k, so cuda-blas assumes bounds on the splits and the stages of
/// algorithm 66. This lists all that the heuristic offers, to hold those bounds against.
pub(super) fn splits(lab: &Lab<'_>) -> Result {
    let heuristic = Heuristic::new(lab)?;
    let shapes = [
        [16, 16, 4104],
        [16, 16, 1 << 20],
        [4096, 1, 14_336],
        [1024, 1024, 65_536],
        [4096, 4096, 4096],
        [4096, 4096, 65_536],
    ];
    for types in [[BF16; 4], [F32; 4], [F64; 4], INTEGERS] {
        for shape @ [m, n, k] in shapes {
            let found = heuristic.candidates(Problem { shape, ..Problem::of(types) }, 32);
            let kinds = found.map(|all| all.iter().map(identify).collect::<BTreeSet<_>>());
            let answer = shown(kinds.map(|kinds| Vec::from_iter(kinds).join("; ")));
            lab.note(format!("{}, {m} by {n} by {k}", types[0].0), format!("~ {answer}"));
        }
    }
    Ok(())
}
