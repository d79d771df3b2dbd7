//! The program's own host memory, page-locked so that the device can copy from it.

use std::ffi::{c_uint, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytemuck::Pod;
use cuda_sys::Version;
use cuda_sys::driver::{CU_MEMHOSTREGISTER_READ_ONLY, CUdevice_attribute, CUresult};

use super::{Buffer, Pinned, PinnedBuffer, View, byte_size};
use crate::base::{Error, ErrorKind, Result};
use crate::ordering::{Mode, Tracker};
use crate::raw::{Device, Handle, call};
use crate::runtime::{Context, Disposal, Resource};

/// Host memory, such as a mapped file, that the device copies from with no staging and no blocking.
///
/// [`Context::register`] makes one. Work can only read it, so the host may go on reading it too.
/// Dropping it waits for its copies, and the driver may then wait for the whole device.
///
/// ```
/// use std::sync::Arc;
///
/// let ctx = cuda_driver::Context::new(0)?;
/// let stream = ctx.stream()?;
/// let file = ctx.register(Arc::new(vec![1.0_f32, 2.0, 3.0]))?;
/// let weights = stream.duplicate(file.view().slice(1..)?)?;
/// assert_eq!(stream.download(&weights)?, [2.0, 3.0]);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
pub struct Registered<T>(
    /// Never lent mutably, which is what keeps work from writing it.
    PinnedBuffer<T>,
);

impl Context {
    /// Page-locks the elements of `memory`, which needs no alignment and may be mapped read-only.
    ///
    /// `memory` is kept until the result and every graph that captured it are dropped, and their
    /// work is complete. Fails with [`Busy`](ErrorKind::Busy) if one of its pages is registered
    /// already, and with [`Unsupported`](ErrorKind::Unsupported) if the device cannot do it.
    #[doc(alias = "cuMemHostRegister", alias = "mmap")]
    pub fn register<T: Pod>(
        &self,
        memory: Arc<impl AsRef<[T]> + Send + Sync + ?Sized + 'static>,
    ) -> Result<Registered<T>> {
        // The `Arc` keeps its value in place and shared, so this borrow holds for as long as it does.
        let elements = (*memory).as_ref();
        let bytes = byte_size::<T>(elements.len())?;
        if bytes == 0 {
            return Ok(Registered(Buffer::empty(self)));
        }
        let start = Handle(elements.as_ptr().cast::<c_void>().cast_mut());
        let flags = read_only_flag(self.device())?;
        let attribute =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        let is_only_for_copies = self.device().limit(attribute)? == 0;
        // SAFETY: the memory stays allocated until it is unregistered, and no work writes it.
        let attempt =
            || unsafe { call!(self.primary(), cuMemHostRegister_v2(start.get(), bytes, flags)) };
        self.with_current(|| self.retry_when_full(attempt))?.map_err(|error| {
            explain(error, flags).during(format_args!("cannot register {bytes} bytes"))
        })?;
        let address = start.get().expose_provenance() as u64;
        // Freed while still registered, its addresses would go on naming the old pages.
        let memory = ManuallyDrop::new(memory);
        let disposal = Disposal::after_wait(move |primary| {
            // SAFETY: it runs once, when no owner is left and all work on the memory is complete.
            unsafe { call!(primary, cuMemHostUnregister(start.get())) }?;
            drop(ManuallyDrop::into_inner(memory));
            Ok(())
        });
        let resource = Resource::new(self, Tracker::new(), disposal);
        if is_only_for_copies {
            resource.is_only_for_copies.store(true, Ordering::Relaxed);
            // With no passes, every launch of it takes the path that looks at the flag.
            resource.tracker.add_unborrowed(Mode::Write);
        }
        Ok(Registered(Buffer::from_parts(resource, address, bytes)))
    }
}

/// The flag that a read-only mapping needs, or 0 if the device lacks it. Writable memory needs none.
fn read_only_flag(device: &Device) -> Result<c_uint> {
    let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    let has_it = device.driver_version() >= Version::new(11, 1) && device.limit(attribute)? > 0;
    Ok(if has_it { CU_MEMHOSTREGISTER_READ_ONLY } else { 0 })
}

fn explain(error: Error, flags: c_uint) -> Error {
    let (kind, advice) = match error.code() {
        Some(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) => (
            ErrorKind::Busy,
            "A page can be registered only once. Register the whole of the memory and slice its \
             view, or map the file again.",
        ),
        Some(CUresult::CUDA_ERROR_INVALID_VALUE) if flags == 0 => (
            ErrorKind::Unsupported,
            "This device or driver registers only writable memory. Map the file copy-on-write, or \
             use Stream::upload.",
        ),
        Some(
            CUresult::CUDA_ERROR_INVALID_VALUE
            | CUresult::CUDA_ERROR_NOT_SUPPORTED
            | CUresult::CUDA_ERROR_NOT_PERMITTED
            | CUresult::CUDA_ERROR_OPERATING_SYSTEM,
        ) => {
            (ErrorKind::Unsupported, "The driver cannot page-lock this memory. Use Stream::upload.")
        }
        _ => return error,
    };
    error.with_kind(kind).with_note(advice)
}

impl<T: Pod> Registered<T> {
    /// All of it, as the source of a copy.
    ///
    /// Its address is the host's. A launch refuses it unless the device has
    /// `CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM`. It is never a target:
    ///
    /// ```compile_fail,E0277
    /// # use cuda_driver::{Buffer, Registered, Result, Stream};
    /// fn store(stream: &Stream, source: &Buffer<u8>, file: &mut Registered<u8>) -> Result<()> {
    ///     stream.copy(source, file.view())
    /// }
    /// ```
    pub fn view(&self) -> View<'_, T, Pinned> {
        self.0.view()
    }
}

impl<T: Pod> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::view::describe::<T, Pinned>("Registered", self.view().span, f)
    }
}
