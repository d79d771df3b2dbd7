//! What the driver's result codes mean for a program, and what to do about each.

use cuda_sys::Driver;
use cuda_sys::driver::{CUresult, error_name};

use super::{Error, ErrorKind};

impl Error {
    #[cold]
    pub(crate) fn from_call(driver: &Driver, call: &str, code: CUresult) -> Self {
        let kind = kind_of(code);
        let name = error_name(code).unwrap_or("an error newer than this program");
        let error = Self::new(kind, format_args!("{call} failed with {name} ({}).", code.0));
        match driver.explain(code).as_deref().or(advice(code, kind)) {
            Some(advice) => error.attach(code).with_note(advice),
            None => error.attach(code),
        }
    }

    /// The same failure, once it is known to be lasting.
    #[cold]
    pub(crate) fn into_lost_device(self) -> Self {
        self.with_kind(ErrorKind::Fault).with_note(
            "The driver keeps failing, so the device is lost and this context can run no more. \
             Check nvidia-smi, and the system log for an Xid error.",
        )
    }

    /// Whether a capture in progress forbade the call, which will work again once that has ended.
    pub(crate) fn is_capture_refusal(&self) -> bool {
        let codes = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED.0
            ..=CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD.0;
        self.code::<CUresult>().is_some_and(|code| codes.contains(&code.0))
    }

    /// Whether a wait that gave this error has left nothing running.
    pub(crate) fn ends_all_work(&self) -> bool {
        self.is_fatal() || self.is_shutdown()
    }

    /// Whether the driver has shut down, as it has when a static is dropped at exit.
    pub(crate) fn is_shutdown(&self) -> bool {
        self.code() == Some(CUresult::CUDA_ERROR_DEINITIALIZED)
    }
}

fn kind_of(code: CUresult) -> ErrorKind {
    match code {
        CUresult::CUDA_ERROR_CONTAINED
        | CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_ASSERT
        | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUresult::CUDA_ERROR_INVALID_PC
        | CUresult::CUDA_ERROR_LAUNCH_FAILED
        | CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK
        | CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUresult::CUDA_ERROR_EXTERNAL_DEVICE
        // `cuda.h` does not call these sticky, but no result can be trusted after them.
        | CUresult::CUDA_ERROR_ECC_UNCORRECTABLE
        | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED => ErrorKind::Fault,
        CUresult::CUDA_ERROR_INVALID_IMAGE
        | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
        | CUresult::CUDA_ERROR_INVALID_PTX
        | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
        | CUresult::CUDA_ERROR_INVALID_SOURCE => ErrorKind::InvalidImage,
        CUresult::CUDA_ERROR_STUB_LIBRARY
        | CUresult::CUDA_ERROR_NO_DEVICE
        | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE
        | CUresult::CUDA_ERROR_SYSTEM_NOT_READY
        | CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
        | CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => ErrorKind::Unavailable,
        CUresult::CUDA_ERROR_NOT_SUPPORTED | CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED => {
            ErrorKind::Unsupported
        }
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        CUresult::CUDA_ERROR_NOT_FOUND => ErrorKind::NotFound,
        _ => ErrorKind::Driver,
    }
}

fn advice(code: CUresult, kind: ErrorKind) -> Option<&'static str> {
    match code {
        CUresult::CUDA_ERROR_ECC_UNCORRECTABLE | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE => {
            Some("The hardware reported corrupt data. Check nvidia-smi -q and the system log.")
        }
        CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED => {
            Some("Another library reset the device, as cudaDeviceReset does. Remove that call.")
        }
        _ if kind == ErrorKind::Fault => Some(
            "Earlier work on the device failed, and this context can run no more. To find the \
             kernel, run under compute-sanitizer or set CUDA_LAUNCH_BLOCKING=1.",
        ),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Some(
            "Drop some buffers, or call MemoryPool::trim to give back what the pool keeps. \
             nvidia-smi shows what other processes hold.",
        ),
        CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => {
            Some("The block needs more registers than the device has. Use a smaller block.")
        }
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => Some(
            "All blocks of a cooperative launch must run at once. Use at most \
             Kernel::resident_blocks of them.",
        ),
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => {
            Some("The image holds no code for this device. Compile it for this device, or as PTX.")
        }
        _ => None,
    }
}
