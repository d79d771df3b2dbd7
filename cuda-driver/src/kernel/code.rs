//! A kernel's machine code, as compiled or with checks, and the driver call that launches it.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicBool;

use cuda_sys::driver::{
    CUfunction, CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig,
    CUstream,
};
use smallvec::SmallVec;

use super::LaunchConfig;
use crate::base::{Dim3, Result};
use crate::raw::{Handle, Primary, call};
use crate::runtime::Context;

/// Whoever holds it keeps its module loaded. Its methods expect the context to be current.
pub(super) struct Code {
    pub(super) handle: Handle<CUfunction>,
    pub(super) max_threads: u32,
    pub(super) registers: u32,
    /// The dynamic shared memory that a launch may have without opting in, and with.
    pub(super) default_shared: usize,
    pub(super) max_shared: usize,
    pub(super) has_opted_in: AtomicBool,
}

/// `function` is live.
pub(super) fn attribute(
    primary: &Primary,
    function: CUfunction,
    which: CUfunction_attribute,
) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the function is live and the output is valid.
    unsafe { call!(primary, cuFuncGetAttribute(&mut value, which, function)) }?;
    Ok(value.max(0) as u32)
}

impl Code {
    pub(super) fn new(context: &Context, handle: CUfunction) -> Result<Self> {
        let (limits, ask) =
            (&context.0.limits, |which| attribute(context.primary(), handle, which));
        let static_shared =
            ask(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize;
        Ok(Self {
            handle: Handle(handle),
            max_threads: ask(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?.max(1),
            registers: ask(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            default_shared: limits.default_shared.saturating_sub(static_shared),
            max_shared: limits.max_shared.saturating_sub(static_shared),
            has_opted_in: AtomicBool::new(false),
        })
    }

    pub(super) fn set(
        &self,
        primary: &Primary,
        which: CUfunction_attribute,
        value: i32,
    ) -> Result<()> {
        // SAFETY: the function is live.
        unsafe { call!(primary, cuFuncSetAttribute(self.handle.get(), which, value)) }
    }

    /// # Safety
    ///
    /// `config` has been checked, `params` points to the arguments, and the code may run with them.
    pub(super) unsafe fn enqueue(
        &self,
        primary: &Primary,
        config: &LaunchConfig,
        params: *mut *mut c_void,
        stream: CUstream,
    ) -> Result<()> {
        let LaunchConfig { grid: g, block: b, .. } = *config;
        let (f, shared, no_extra) =
            (self.handle.get(), config.shared_memory as u32, ptr::null_mut());
        // SAFETY: promised by the caller. The attributes outlive their call.
        unsafe {
            if config.needs_attributes() {
                let mut attributes = attributes(config);
                let raw = raw_config(config, &mut attributes, stream);
                call!(primary, cuLaunchKernelEx(&raw, f, params, no_extra))
            } else if config.cooperative {
                call!(
                    primary,
                    cuLaunchCooperativeKernel(
                        f, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, params
                    )
                )
            } else {
                self.enqueue_plain(primary, config, params, stream)
            }
        }
    }

    /// # Safety
    ///
    /// As for [`enqueue`](Self::enqueue). `config` has no option but shared memory.
    #[inline(always)]
    pub(super) unsafe fn enqueue_plain(
        &self,
        primary: &Primary,
        config: &LaunchConfig,
        params: *mut *mut c_void,
        stream: CUstream,
    ) -> Result<()> {
        let LaunchConfig { grid: g, block: b, .. } = *config;
        let (f, shared, no_extra) =
            (self.handle.get(), config.shared_memory as u32, ptr::null_mut());
        // SAFETY: promised by the caller.
        unsafe {
            call!(
                primary,
                cuLaunchKernel(f, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, params, no_extra)
            )
        }
    }
}

impl LaunchConfig {
    #[inline]
    pub(super) fn needs_attributes(&self) -> bool {
        self.cluster.is_some() || self.programmatic_dependency
    }
}

/// The result points to `attributes`.
pub(super) fn raw_config(
    config: &LaunchConfig,
    attributes: &mut [CUlaunchAttribute],
    stream: CUstream,
) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: config.grid.x,
        gridDimY: config.grid.y,
        gridDimZ: config.grid.z,
        blockDimX: config.block.x,
        blockDimY: config.block.y,
        blockDimZ: config.block.z,
        sharedMemBytes: config.shared_memory as u32,
        hStream: stream,
        numAttrs: attributes.len() as u32,
        attrs: attributes.as_mut_ptr(),
    }
}

pub(super) fn attributes(config: &LaunchConfig) -> SmallVec<[CUlaunchAttribute; 3]> {
    let blank = |id: CUlaunchAttributeID| CUlaunchAttribute { id, ..Default::default() };
    let mut attributes = SmallVec::new();
    if let Some(Dim3 { x, y, z }) = config.cluster {
        let mut cluster = blank(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        cluster.value.clusterDim.x = x;
        cluster.value.clusterDim.y = y;
        cluster.value.clusterDim.z = z;
        attributes.push(cluster);
    }
    if config.cooperative {
        let mut cooperative = blank(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
        cooperative.value.cooperative = 1;
        attributes.push(cooperative);
    }
    if config.programmatic_dependency {
        let mut early =
            blank(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
        early.value.programmaticStreamSerializationAllowed = 1;
        attributes.push(early);
    }
    attributes
}
