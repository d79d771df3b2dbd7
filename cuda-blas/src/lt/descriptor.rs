//! cuBLASLt's descriptors. They are host memory that a call has finished with when it returns, so
//! they can change or go while its work is queued or held by a graph.

use std::ptr;

use bytemuck::Pod;
use cuda_driver::Result;
use cuda_driver::internal::refuse_child;
use cuda_sys::cublas::{cublasComputeType_t, cudaDataType_t as DataType};
use cuda_sys::cublaslt::{
    Api, cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, cublasLtMatmulPreference_t,
    cublasLtMatmulPreferenceAttributes_t, cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t,
};

use crate::ffi::{call, log_failure};
use crate::types::int;
use crate::view::Layout;

macro_rules! descriptor {
    ($name:ident($raw:ty, $attribute:ty), $set:ident, $destroy:ident) => {
        pub(super) struct $name {
            api: &'static Api,
            pub(super) raw: $raw,
        }

        // SAFETY: it is plain host memory, which only `&mut self` changes.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        impl $name {
            /// `T` is the type that the header gives for the attribute.
            pub(super) fn set<T: Pod>(&mut self, attribute: $attribute, value: T) -> Result<()> {
                let value = ptr::from_ref(&value).cast();
                // SAFETY: the descriptor is live, and the value is as long as stated.
                unsafe { call!(self.api, $set(self.raw, attribute, value, size_of::<T>())) }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // A forked child must not call into cuBLASLt, whose locks it may have inherited.
                if refuse_child().is_ok() {
                    // SAFETY: we own the descriptor.
                    log_failure(unsafe { call!(self.api, $destroy(self.raw)) });
                }
            }
        }
    };
}

descriptor!(
    Operation(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t),
    cublasLtMatmulDescSetAttribute,
    cublasLtMatmulDescDestroy
);
descriptor!(
    Storage(cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t),
    cublasLtMatrixLayoutSetAttribute,
    cublasLtMatrixLayoutDestroy
);
descriptor!(
    Preference(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t),
    cublasLtMatmulPreferenceSetAttribute,
    cublasLtMatmulPreferenceDestroy
);

impl Operation {
    /// `api` must be from cuBLAS 11 or later. In cuBLAS 10 the call has other parameters.
    pub(super) fn new(
        api: &'static Api,
        compute: cublasComputeType_t,
        scalar: DataType,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the output is valid.
        unsafe { call!(api, cublasLtMatmulDescCreate(&mut raw, compute, scalar)) }?;
        Ok(Self { api, raw })
    }
}

impl Storage {
    /// Describes `layout` as column-major, so that a row-major matrix appears as its transpose.
    /// cuBLASLt has a row order too, but allows no bias or activation with it.
    pub(super) fn new(
        api: &'static Api,
        element: DataType,
        layout: Layout,
        count: usize,
    ) -> Result<Self> {
        use cublasLtMatrixLayoutAttribute_t as Attribute;
        let (rows, columns, leading) =
            (int(layout.inner)?, int(layout.outer)?, int(layout.leading)?);
        let mut raw = ptr::null_mut();
        // SAFETY: the output is valid.
        unsafe {
            call!(api, cublasLtMatrixLayoutCreate(&mut raw, element, rows, columns, leading))
        }?;
        let mut storage = Self { api, raw };
        if count > 1 {
            storage.set::<i32>(Attribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int(count)?)?;
            let stride: i64 = int(layout.stride)?;
            storage.set(Attribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride)?;
        }
        Ok(storage)
    }
}

impl Preference {
    pub(super) fn new(api: &'static Api) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the output is valid.
        unsafe { call!(api, cublasLtMatmulPreferenceCreate(&mut raw)) }?;
        Ok(Self { api, raw })
    }
}
