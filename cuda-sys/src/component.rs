//! One row for each of NVIDIA's libraries, with all that differs between them.
//!
//! The search, the errors, the report and the workspace's tools read these rows.
//! `docs/contributing.md` says how to add one.

use std::ffi::CStr;
use std::fmt;

/// What differs between libraries. It is public only for the workspace's tools.
#[derive(Debug)]
pub struct Row {
    /// Its name within a sentence.
    pub(crate) title: &'static str,
    /// Its file's name without prefix, version or extension: on Unix, then on Windows.
    pub stems: [&'static str; 2],
    /// The variable that names its file outright.
    pub variable: &'static str,
    /// A function that it must export. A file of the right name without it is some other library.
    pub(crate) symbol: &'static CStr,
    /// The function that gives its version.
    pub(crate) version: (&'static CStr, VersionCall),
    /// Whether the first number in its file's name is the major version of CUDA that it is built
    /// for. Every cuRAND is `libcurand.so.10`, for example, so nearby headers give that version.
    pub is_numbered_as_cuda: bool,
    /// The stems of the libraries that it loads by name, each after those that it needs itself.
    pub(crate) siblings: &'static [&'static str],
    /// The stems of files without which it aborts the process. One of them must be beside it.
    pub(crate) core: &'static [&'static str],
    /// The extras of the wheel `cuda-toolkit` that it needs besides NVRTC's, each after a comma.
    pub(crate) extras: &'static str,
    /// Its package, if the toolkit does not hold it: `NAME` in conda, `nvidia-NAME-cu12` in pip.
    pub(crate) package: Option<&'static str>,
    /// Its function tables. Each has a module of this crate, the header to include, and a pattern for
    /// the headers that declare the functions. A library that is only located has none.
    pub tables: &'static [[&'static str; 3]],
}

/// The signature of a function that gives a version. Each returns 0 on success.
#[derive(Clone, Copy, Debug)]
pub(crate) enum VersionCall {
    /// `f(int *version)`, which writes `1000 * major + 10 * minor`.
    Encoded,
    /// `f(int *major, int *minor)`.
    Pair,
    /// `f(libraryPropertyType which, int *value)`.
    Property,
    /// `f(int *version)`, in NCCL's own encoding.
    Nccl,
}

macro_rules! components {
    ($($(#[$doc:meta])* $name:ident $row:tt)*) => {
        /// One of NVIDIA's libraries. It can be found and [loaded](Self::load) even if these crates
        /// do not wrap it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Component {
            $($(#[$doc])* $name,)*
        }

        impl Component {
            /// Every library that the search knows.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            #[doc(hidden)]
            pub fn row(self) -> &'static Row {
                const ROWS: &[Row] = &[$(Row $row),*];
                &ROWS[self as usize]
            }
        }
    };
}

/// Its name as a sentence would have it, such as `cuDNN` or `the CUDA driver`.
impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().title)
    }
}

components! {
    /// The driver library, which [`Driver`](crate::Driver) wraps.
    Driver {
        title: "the CUDA driver",
        stems: ["cuda", "nvcuda"],
        variable: "CUDA_SAFE_DRIVER",
        symbol: c"cuDriverGetVersion",
        version: (c"cuDriverGetVersion", VersionCall::Encoded),
        is_numbered_as_cuda: false,
        siblings: &[],
        core: &[],
        extras: "",
        package: None,
        tables: &[["driver", "cudaProfiler.h", "cuda(Profiler)?.h"]],
    }
    /// NVRTC, which [`Nvrtc`](crate::Nvrtc) wraps.
    Nvrtc {
        title: "NVRTC",
        stems: ["nvrtc"; 2],
        variable: "CUDA_SAFE_NVRTC",
        symbol: c"nvrtcVersion",
        version: (c"nvrtcVersion", VersionCall::Pair),
        is_numbered_as_cuda: true,
        // `library::nvrtc` loads the builtins, since they must match NVRTC's minor version too.
        siblings: &[],
        core: &[],
        extras: "",
        package: None,
        tables: &[["nvrtc", "nvrtc.h", "nvrtc.h"]],
    }
    /// cuBLAS with its cuBLASLt, which [`Cublas`](crate::Cublas) wraps.
    Cublas {
        title: "cuBLAS",
        stems: ["cublas"; 2],
        variable: "CUDA_SAFE_CUBLAS",
        symbol: c"cublasCreate_v2",
        version: (c"cublasGetProperty", VersionCall::Property),
        is_numbered_as_cuda: true,
        // `library::cublas` loads cuBLASLt, since it also fills a function table from it.
        siblings: &[],
        core: &[],
        extras: ",cublas",
        package: None,
        tables: &[["cublas", "cublas_v2.h", "cublas_api.h"], ["cublaslt", "cublasLt.h", "cublasLt.h"]],
    }
    /// The CUDA runtime, which [`Cudart`](crate::Cudart) describes.
    Cudart {
        title: "the CUDA runtime",
        stems: ["cudart"; 2],
        variable: "CUDA_SAFE_CUDART",
        symbol: c"cudaRuntimeGetVersion",
        version: (c"cudaRuntimeGetVersion", VersionCall::Encoded),
        is_numbered_as_cuda: true,
        siblings: &[],
        core: &[],
        extras: "",
        package: None,
        tables: &[],
    }
    /// cuDNN, for neural networks.
    Cudnn {
        title: "cuDNN",
        stems: ["cudnn"; 2],
        variable: "CUDA_SAFE_CUDNN",
        symbol: c"cudnnCreate",
        version: (c"cudnnGetProperty", VersionCall::Property),
        is_numbered_as_cuda: false,
        siblings: &[
            "cublasLt", "cublas", "nvrtc-builtins", "nvrtc",
            // The parts of cuDNN 9.
            "cudnn_graph", "cudnn_ops", "cudnn_cnn", "cudnn_adv", "cudnn_heuristic", "cudnn_ext",
            "cudnn_engines_precompiled", "cudnn_engines_runtime_compiled", "cudnn_engines_tensor_ir",
        ],
        // cuDNN 9 needs the first, and cuDNN 8 the second.
        core: &["cudnn_graph", "cudnn_ops_infer"],
        extras: ",cublas",
        package: Some("cudnn"),
        tables: &[],
    }
    /// cuRAND, for random numbers.
    Curand {
        title: "cuRAND",
        stems: ["curand"; 2],
        variable: "CUDA_SAFE_CURAND",
        symbol: c"curandCreateGenerator",
        version: (c"curandGetProperty", VersionCall::Property),
        is_numbered_as_cuda: false,
        siblings: &[],
        core: &[],
        extras: ",curand",
        package: None,
        tables: &[],
    }
    /// cuFFT, for Fourier transforms.
    Cufft {
        title: "cuFFT",
        stems: ["cufft"; 2],
        variable: "CUDA_SAFE_CUFFT",
        symbol: c"cufftCreate",
        version: (c"cufftGetProperty", VersionCall::Property),
        is_numbered_as_cuda: false,
        siblings: &["nvJitLink"],
        core: &[],
        extras: ",cufft",
        package: None,
        tables: &[],
    }
    /// cuSOLVER, for factorizations and eigenvalues.
    Cusolver {
        title: "cuSOLVER",
        stems: ["cusolver"; 2],
        variable: "CUDA_SAFE_CUSOLVER",
        symbol: c"cusolverDnCreate",
        version: (c"cusolverGetProperty", VersionCall::Property),
        is_numbered_as_cuda: false,
        siblings: &["cublasLt", "cublas", "nvJitLink", "cusparse"],
        core: &[],
        extras: ",cublas,cusparse,cusolver",
        package: None,
        tables: &[],
    }
    /// cuSPARSE, for sparse matrices.
    Cusparse {
        title: "cuSPARSE",
        stems: ["cusparse"; 2],
        variable: "CUDA_SAFE_CUSPARSE",
        symbol: c"cusparseCreate",
        version: (c"cusparseGetProperty", VersionCall::Property),
        is_numbered_as_cuda: false,
        siblings: &["nvJitLink"],
        core: &[],
        extras: ",cusparse",
        package: None,
        tables: &[],
    }
    /// nvJitLink, which links device code. `NvJitLink` wraps it, with the feature `nvjitlink`.
    NvJitLink {
        title: "nvJitLink",
        stems: ["nvJitLink"; 2],
        variable: "CUDA_SAFE_NVJITLINK",
        symbol: c"nvJitLinkCreate",
        version: (c"nvJitLinkVersion", VersionCall::Pair),
        is_numbered_as_cuda: true,
        siblings: &[],
        core: &[],
        extras: ",nvjitlink",
        package: None,
        tables: &[["nvjitlink", "nvJitLink.h", "nvJitLink.h"]],
    }
    /// NCCL, for collective operations among GPUs. `Nccl` wraps it, with the feature `nccl`.
    Nccl {
        title: "NCCL",
        stems: ["nccl"; 2],
        variable: "CUDA_SAFE_NCCL",
        symbol: c"ncclGetVersion",
        version: (c"ncclGetVersion", VersionCall::Nccl),
        is_numbered_as_cuda: false,
        siblings: &[],
        core: &[],
        extras: "",
        package: Some("nccl"),
        tables: &[["nccl", "nccl.h", "nccl.h"]],
    }
}
