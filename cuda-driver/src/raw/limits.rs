//! A device's limits on launches and copies.

use cuda_sys::Version;
use cuda_sys::driver::CUdevice_attribute as Attribute;

use super::Device;
use crate::base::{Dim3, Result};

/// Read once, so that checking a launch or a copy calls nothing.
pub(crate) struct DeviceLimits {
    pub(crate) max_grid: Dim3,
    pub(crate) max_block: Dim3,
    pub(crate) default_shared: usize,
    pub(crate) max_shared: usize,
    pub(crate) has_cooperative: bool,
    pub(crate) has_clusters: bool,
    pub(crate) max_pitch: usize,
}

impl DeviceLimits {
    pub(crate) fn of(device: &Device) -> Result<Self> {
        let bytes = |attribute: Attribute| device.limit(attribute).map(|bytes| bytes as usize);
        let default_shared = bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?;
        let opt_in_shared =
            bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        Ok(Self {
            max_grid: Dim3 {
                x: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                y: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                z: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            },
            max_block: Dim3 {
                x: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                y: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                z: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            },
            default_shared,
            max_shared: opt_in_shared.max(default_shared),
            has_cooperative: device.limit(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            // Asking an older driver would fail, which compute-sanitizer reports.
            has_clusters: device.driver_version() >= Version::new(11, 8)
                && device.limit(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
            max_pitch: bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)?,
        })
    }
}
