//! Modules, their kernels, and launches.

mod args;
mod config;
mod in_place;
mod launch;
mod list;
mod module;
mod parameter;
mod signature;
mod tensor_map;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_sys::driver::{CUfunction, CUfunction_attribute};

pub use args::{Arg, Args};
pub use config::LaunchConfig;
pub use in_place::InPlace;
pub use list::ArgList;
pub use module::Module;
pub use parameter::Parameter;
pub(crate) use signature::for_each_tuple;
pub use signature::{Dynamic, In, InOut, Passing, Signature};
pub use tensor_map::{BoundMap, TensorLayout, TensorMap};

use self::parameter::Declaration;
use crate::base::{Error, ErrorKind, Result, invalid};
use crate::raw::{Handle, call};

/// Fills a multiprocessor of every generation, and leaves a short tail.
const COVER_BLOCK: u32 = 256;

/// A kernel whose parameters are the tuple `S`, such as `(f32, In<f32>, InOut<f32>, u32)`.
///
/// Clones are cheap, and each keeps the module loaded. [`Stream::launch`](crate::Stream::launch)
/// runs it.
///
/// NVIDIA's manual: [Execution Control](https://docs.nvidia.com/cuda/cuda-driver-api/group__CUDA__EXEC.html).
///
/// ```
/// use cuda_driver::{Context, InOut, Kernel, Module};
///
/// let ptx = ".version 7.0\n.target sm_75\n.address_size 64
///     .visible .entry store(.param .u64 target, .param .u32 value) {
///         .reg .b64 %p; .reg .b32 %v;
///         ld.param.u64 %p, [target]; ld.param.u32 %v, [value];
///         st.u32 [%p], %v; ret;
///     }";
/// let ctx = Context::new(0)?;
/// let stream = ctx.stream()?;
/// // SAFETY: this is well-formed PTX.
/// let module = unsafe { Module::load(&ctx, ptx.as_bytes()) }?;
/// let store: Kernel<(InOut<u32>, u32)> = module.kernel("store")?;
/// let mut cell = stream.alloc_zeroed(1)?;
/// // SAFETY: one thread writes one element.
/// unsafe { stream.launch(&store, cuda_driver::LaunchConfig::new(1, 1), (&mut cell, 42)) }?;
/// assert_eq!(stream.download(&cell)?, [42]);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
#[doc(alias = "CUfunction", alias = "CudaFunction")]
pub struct Kernel<S> {
    function: Arc<Function>,
    signature: PhantomData<fn(S)>,
}

/// All of a kernel that does not depend on its signature.
struct Function {
    handle: Handle<CUfunction>,
    module: Module,
    name: String,
    param_sizes: Option<Vec<usize>>,
    /// Known if `cuda-nvrtc` compiled it.
    declaration: Option<Declaration>,
    max_threads: u32,
    registers: u32,
    static_shared: usize,
    /// The dynamic shared memory that a launch may have without opting in.
    default_shared: usize,
    has_opted_in: AtomicBool,
}

impl<S: Signature> Kernel<S> {
    /// The context is current.
    fn new(
        module: &Module,
        handle: CUfunction,
        name: &str,
        param_sizes: Option<Vec<usize>>,
    ) -> Result<Self> {
        let function = Function::new(module, handle, name, param_sizes)?;
        if let Some(types) = S::types() {
            if let Some(declaration) = &function.declaration {
                declaration.check_signature(function.display_name(), &types)?;
            }
            function.check_sizes(types.iter().map(|it| (it.passed_size(), it)))?;
        }
        Ok(Self { function: Arc::new(function), signature: PhantomData })
    }
}

impl<S> Kernel<S> {
    /// A one-dimensional launch with at least `threads` threads.
    ///
    /// It rounds up to whole blocks, and always has one, so the kernel must check its index.
    #[inline]
    pub fn cover(&self, threads: impl TryInto<u64>) -> Result<LaunchConfig> {
        let block = COVER_BLOCK.min(self.function.max_threads);
        let threads =
            threads.try_into().map_err(|_| invalid!("a thread count must be 0 or more"))?;
        let max_blocks = self.module().context().0.limits.max_grid.x;
        match u32::try_from(threads.div_ceil(block.into())) {
            Ok(blocks) if blocks <= max_blocks => Ok(LaunchConfig::new(blocks.max(1), block)),
            _ => Err(invalid!(
                "{threads} threads need more than the device's {max_blocks} blocks of {block}. \
                 Let each thread handle several elements."
            )),
        }
    }

    /// The block size that keeps the most threads resident, given each block's dynamic shared
    /// memory in bytes.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn best_block_size(&self, shared_memory: usize) -> Result<u32> {
        let context = self.module().context();
        self.function.allow_shared(shared_memory)?;
        let (mut grid, mut block) = (0, 0);
        // SAFETY: the function is live, the outputs are valid, and the callback is optional.
        context.with_current(|| unsafe {
            call!(
                context.primary(),
                cuOccupancyMaxPotentialBlockSize(
                    &mut grid,
                    &mut block,
                    self.as_raw(),
                    None,
                    shared_memory,
                    0
                )
            )
        })??;
        Ok(block as u32)
    }

    /// How many such blocks the whole device runs at once. That is the grid for a grid-stride
    /// loop, and the largest for a cooperative launch.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor", alias = "occupancy")]
    pub fn resident_blocks(&self, block_size: u32, shared_memory: usize) -> Result<u32> {
        let context = self.module().context();
        let most = self.max_block_size();
        if !(1..=most).contains(&block_size) {
            return Err(invalid!(
                "a block of {} has 1 to {most} threads, not {block_size}",
                self.function.display_name()
            ));
        }
        self.function.allow_shared(shared_memory)?;
        let (mut blocks, threads) = (0, block_size as i32);
        // SAFETY: the function is live and the output is valid.
        context.with_current(|| unsafe {
            call!(
                context.primary(),
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    self.as_raw(),
                    threads,
                    shared_memory
                )
            )
        })??;
        Ok(blocks as u32 * context.device().multiprocessor_count()?)
    }

    /// The most threads that one of its blocks can have.
    pub fn max_block_size(&self) -> u32 {
        self.function.max_threads
    }

    /// The most dynamic shared memory that one of its blocks can have, in bytes.
    pub fn max_shared_memory(&self) -> usize {
        self.function.max_shared()
    }

    /// Sets how much on-chip memory serves as shared memory, and not as L1 cache, while this kernel
    /// runs. `percent` is of the most that a multiprocessor allows, and `None` lets the driver choose.
    ///
    /// It is a hint, and holds for every handle to this kernel of this module.
    #[doc(alias = "CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT")]
    pub fn set_shared_memory_carveout(&self, percent: Option<u32>) -> Result<()> {
        let value = match percent {
            None => -1,
            Some(percent @ ..=100) => percent as i32,
            Some(percent) => return Err(invalid!("a carveout is 0 to 100 percent, not {percent}")),
        };
        self.function
            .set(CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, value)
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> u32 {
        self.function.registers
    }

    /// Its symbol name.
    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// Its parameters as the source declares them, which are known if `cuda-nvrtc` compiled it. Its
    /// signature, or each launch of a [`Dynamic`] one, is then checked against them. Otherwise only
    /// the number and the sizes of the arguments are checked.
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.function.declaration.as_ref().map(Declaration::parameters)
    }

    /// The module that holds it.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.function.module
    }

    /// The driver's handle, valid while the module lives.
    pub fn as_raw(&self) -> CUfunction {
        self.function.handle.get()
    }
}

impl Function {
    fn new(
        module: &Module,
        handle: CUfunction,
        name: &str,
        param_sizes: Option<Vec<usize>>,
    ) -> Result<Self> {
        let attribute = |attribute: CUfunction_attribute| {
            let mut value = 0;
            // SAFETY: the function is live and the output is valid.
            unsafe {
                call!(module.context().primary(), cuFuncGetAttribute(&mut value, attribute, handle))
            }
            .map(|()| value.max(0) as u32)
        };
        let static_shared =
            attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize;
        Ok(Self {
            handle: Handle(handle),
            module: module.clone(),
            name: name.to_owned(),
            param_sizes,
            declaration: module.parameters_of(name).map(Declaration::new),
            max_threads: attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?
                .max(1),
            registers: attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared,
            default_shared: module.context().0.limits.default_shared.saturating_sub(static_shared),
            has_opted_in: AtomicBool::new(false),
        })
    }

    /// Compares the sizes of the arguments with the kernel's, where those are known.
    fn check_sizes(
        &self,
        given: impl ExactSizeIterator<Item = (usize, impl fmt::Display)> + Clone,
    ) -> Result<()> {
        match &self.param_sizes {
            Some(sizes) if !given.clone().map(|(size, _)| size).eq(sizes.iter().copied()) => {
                Err(self.mismatch(sizes, given))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn mismatch(
        &self,
        sizes: &[usize],
        given: impl ExactSizeIterator<Item = (usize, impl fmt::Display)>,
    ) -> Error {
        let (name, count) = (self.display_name(), given.len());
        let wrong = (1..).zip(sizes).zip(given).find(|((_, size), given)| **size != given.0);
        let message = match wrong.filter(|_| count == sizes.len()) {
            Some(((number, size), (given_size, given))) => {
                format!(
                    "parameter {number} of {name} takes {size} bytes, but {given} has {given_size}"
                )
            }
            None => format!("{name} has {} parameters, not {count}", sizes.len()),
        };
        Error::new(ErrorKind::Signature, message)
    }

    /// Its name as the source spells it, if the module knows that.
    fn display_name(&self) -> &str {
        self.module.display_name(&self.name)
    }

    fn max_shared(&self) -> usize {
        self.module.context().0.limits.max_shared.saturating_sub(self.static_shared)
    }

    fn allow_shared(&self, bytes: usize) -> Result<()> {
        if bytes <= self.default_shared { Ok(()) } else { self.opt_in(bytes) }
    }

    fn set(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        let context = self.module.context();
        // SAFETY: the function is live.
        context.with_current(|| unsafe {
            call!(context.primary(), cuFuncSetAttribute(self.handle.get(), attribute, value))
        })?
    }

    /// Asks for the device's most, so that launches of different sizes cannot undo each other.
    fn opt_in(&self, bytes: usize) -> Result<()> {
        let most = self.max_shared();
        if bytes > most {
            let message = format!(
                "{} asks for {bytes} bytes of dynamic shared memory, and this device has {most} for it",
                self.display_name()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if !self.has_opted_in.load(Ordering::Acquire) {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            self.set(attribute, most as i32)?;
            self.has_opted_in.store(true, Ordering::Release);
        }
        Ok(())
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name()).field("module", self.module()).finish()
    }
}
