//! DLPack's two structs for a tensor with an owner.

use std::ptr::NonNull;

use dlpack_rs::ffi::{
    DLManagedTensor, DLManagedTensorVersioned, DLPACK_FLAG_BITMASK_READ_ONLY, DLTensor,
};
use dlpack_rs::safe::{TensorInfo, pack, pack_versioned};

use crate::base::{Error, ErrorKind, Result};

/// [`DLManagedTensorVersioned`], which a Python capsule named `dltensor_versioned` holds, or the
/// older [`DLManagedTensor`], in one named `dltensor`.
pub trait Managed: sealed::Sealed {}

impl Managed for DLManagedTensor {}
impl Managed for DLManagedTensorVersioned {}

mod sealed {
    use super::{DLTensor, Result, TensorInfo};

    pub trait Sealed: Sized + 'static {
        /// Boxes a tensor whose deleter drops `owner`.
        fn pack(owner: impl Send + 'static, tensor: TensorInfo, flags: u64) -> *mut Self;

        /// The tensor, and whether it is read-only.
        ///
        /// # Safety
        ///
        /// `this` is live, though it may be of any version.
        unsafe fn open(this: *const Self) -> Result<(DLTensor, bool)>;

        /// # Safety
        ///
        /// As for `open`.
        unsafe fn deleter(this: *const Self) -> Option<unsafe extern "C" fn(*mut Self)>;
    }
}

impl sealed::Sealed for DLManagedTensor {
    fn pack(owner: impl Send + 'static, tensor: TensorInfo, _flags: u64) -> *mut Self {
        pack(owner, tensor)
    }

    unsafe fn open(this: *const Self) -> Result<(DLTensor, bool)> {
        // SAFETY: promised by the caller.
        Ok((unsafe { (*this).dl_tensor }, false))
    }

    unsafe fn deleter(this: *const Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: promised by the caller.
        unsafe { (*this).deleter }
    }
}

// Only the version and the deleter keep their places in another major version.
impl sealed::Sealed for DLManagedTensorVersioned {
    fn pack(owner: impl Send + 'static, tensor: TensorInfo, flags: u64) -> *mut Self {
        pack_versioned(owner, tensor, flags)
    }

    unsafe fn open(this: *const Self) -> Result<(DLTensor, bool)> {
        // SAFETY: promised by the caller.
        let major = unsafe { (*this).version.major };
        if major != 1 {
            let message = format!(
                "the tensor is of DLPack {major}, not 1. Pass max_version=(1, 0) to __dlpack__."
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // SAFETY: it is live, and of the version that has these fields.
        Ok(unsafe { ((*this).dl_tensor, (*this).flags & DLPACK_FLAG_BITMASK_READ_ONLY != 0) })
    }

    unsafe fn deleter(this: *const Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: promised by the caller.
        unsafe { (*this).deleter }
    }
}

/// Calls the deleter of a live tensor when it drops.
pub(super) struct Owned<M: Managed>(pub(super) NonNull<M>);

// SAFETY: whoever imports a tensor promises that any thread may call its deleter.
unsafe impl<M: Managed> Send for Owned<M> {}

impl<M: Managed> Drop for Owned<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is live, and ours to delete once.
        unsafe { M::deleter(self.0.as_ptr()).map(|delete| delete(self.0.as_ptr())) };
    }
}
