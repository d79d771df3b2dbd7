//! Checking a launch and making its driver call.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUstream};
use smallvec::SmallVec;

use super::{Args, Function, Kernel, LaunchConfig, Signature};
use crate::base::{Dim3, Error, ErrorKind, Result, invalid};
use crate::raw::{ComputeCapability, call};
use crate::runtime::{Access, Stream};

impl Stream {
    /// Launches `kernel`. An [`In`](crate::In) parameter takes `&buffer` or a view, and an
    /// [`InOut`](crate::InOut) takes `&mut buffer` or a mutable view. After
    /// [`Context::enable_peer_access`](crate::Context::enable_peer_access), the buffer may be the peer's.
    ///
    /// # Safety
    ///
    /// - `S` matches the kernel's parameters, where whatever made `kernel` could not check that.
    /// - With this configuration and these arguments the kernel is free of undefined behaviour. It
    ///   stays within each view, writes only through `InOut`, and reaches no other memory but its
    ///   module's variables (see [`launch_reaching`](Self::launch_reaching)). Under capture this
    ///   holds for every replay, whatever the buffers hold.
    /// - A variable of its module that the kernel writes is never passed to
    ///   [`Module::constant`](crate::Module::constant). Launches on different streams may overlap
    ///   in their use of it, until [`Module::global`](crate::Module::global) has been called.
    /// - No other thread makes the module's first call of `global` or `constant` meanwhile.
    /// - Lists that hold copies of one [`InPlace`](crate::InPlace) are launched by one thread at a time.
    /// - With [`programmatic_dependency`](LaunchConfig::programmatic_dependency), the kernel runs
    ///   `griddepcontrol.wait` before it touches any buffer, and before it ends.
    #[doc(alias = "cuLaunchKernel", alias = "cuLaunchKernelEx")]
    pub unsafe fn launch<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        config: LaunchConfig,
        args: impl Args<S>,
    ) -> Result<()> {
        // SAFETY: there is a pointer for each argument, and the caller vouches for the kernel.
        args.lend(kernel, |params, accesses| unsafe {
            kernel.function.launch(self, &config, params.as_mut_ptr(), accesses)
        })
    }

    /// As [`launch`](Self::launch), for a kernel that also reaches memory through addresses in a
    /// table or a struct. That memory is ordered, and kept alive by a graph, as an argument is.
    ///
    /// ```no_run
    /// # use cuda_driver::{Buffer, In, Kernel, LaunchConfig, Result, Stream};
    /// # fn run(stream: &Stream, bump: &Kernel<(In<u64>,)>, pages: &mut [Buffer<f32>]) -> Result<()> {
    /// let addresses: Vec<u64> = pages.iter().map(Buffer::as_raw).collect();
    /// let table = stream.upload(&addresses)?;
    /// let reached: Vec<_> = pages.iter_mut().map(Buffer::write_access).collect();
    /// // SAFETY: each thread writes the first element of one page.
    /// unsafe { stream.launch_reaching(bump, LaunchConfig::new(1, table.len()), (&table,), &reached) }
    /// # }
    /// ```
    ///
    /// # Safety
    ///
    /// As for `launch`, but the kernel may also read and write what `reached` declares.
    pub unsafe fn launch_reaching<S: Signature>(
        &self,
        kernel: &Kernel<S>,
        config: LaunchConfig,
        args: impl Args<S>,
        reached: &[Access<'_>],
    ) -> Result<()> {
        args.lend(kernel, |params, direct| {
            let accesses: SmallVec<[Access<'_>; 32]> =
                direct.iter().chain(reached).map(Access::duplicate).collect();
            // SAFETY: there is a pointer for each argument, and the caller vouches for the kernel.
            unsafe { kernel.function.launch(self, &config, params.as_mut_ptr(), &accesses) }
        })
    }
}

impl<S> Kernel<S> {
    /// How many clusters of such a launch the device runs at once, whatever the size of its grid.
    ///
    /// A cluster's blocks must share a group of multiprocessors, so they can come to fewer than
    /// [`resident_blocks`](Self::resident_blocks). `config` or the kernel must give a cluster's size.
    #[doc(alias = "cuOccupancyMaxActiveClusters")]
    pub fn resident_clusters(&self, config: LaunchConfig) -> Result<u32> {
        // The grid is one cluster. An empty cluster is left for `check` to refuse under its own name.
        let grid = config.cluster.filter(|it| it.x.min(it.y).min(it.z) > 0).unwrap_or(config.grid);
        let config =
            LaunchConfig { grid, cooperative: false, programmatic_dependency: false, ..config };
        self.function.check(&config)?;
        let (context, mut attributes, mut clusters) =
            (self.module().context(), attributes(&config), 0);
        let raw = raw_config(&config, &mut attributes, ptr::null_mut());
        // SAFETY: the function is live, the output is valid, and the attributes outlive the call.
        context.with_current(|| unsafe {
            call!(
                context.primary(),
                cuOccupancyMaxActiveClusters(&mut clusters, self.as_raw(), &raw)
            )
        })??;
        Ok(clusters as u32)
    }
}

impl LaunchConfig {
    fn has_options(&self) -> bool {
        self.cooperative || self.needs_attributes()
    }

    fn needs_attributes(&self) -> bool {
        self.cluster.is_some() || self.programmatic_dependency
    }
}

impl Function {
    /// # Safety
    ///
    /// `params` points to the arguments, and the kernel may run with them and with `accesses`.
    unsafe fn launch(
        &self,
        stream: &Stream,
        config: &LaunchConfig,
        params: *mut *mut c_void,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        self.check(config)?;
        // SAFETY: the configuration is checked, and the caller vouches for the rest.
        stream.enqueue_reaching_peers(accesses, |raw| unsafe { self.enqueue(config, params, raw) })
    }

    fn check(&self, config: &LaunchConfig) -> Result<()> {
        let limits = &self.module.context().0.limits;
        let LaunchConfig { grid, block, .. } = *config;
        // Within the device's limits, a block's product cannot overflow.
        let fits = grid.is_within(limits.max_grid)
            && block.is_within(limits.max_block)
            && block.x * block.y * block.z <= self.max_threads;
        if !fits {
            return Err(self.misfit(config));
        }
        if config.has_options() {
            self.check_options(config)?;
        }
        self.allow_shared(config.shared_memory)
    }

    #[cold]
    fn misfit(&self, &LaunchConfig { grid, block, .. }: &LaunchConfig) -> Error {
        let limits = &self.module.context().0.limits;
        let (name, max_grid, max_block) = (self.display_name(), limits.max_grid, limits.max_block);
        if grid.is_within(max_grid) {
            invalid!(
                "cannot launch {name} with a block of {block}: it needs 1 to {} threads, within \
                 {max_block}",
                self.max_threads
            )
        } else {
            invalid!("cannot launch {name} with a grid of {grid}: it needs 1 x 1 x 1 to {max_grid}")
        }
    }

    fn check_options(&self, config: &LaunchConfig) -> Result<()> {
        let context = self.module.context();
        let capability = context.device().compute_capability();
        let lacking = |feature: &str| {
            let message = format!(
                "cannot launch {}: this device (compute capability {capability}) or its driver \
                 has no {feature}",
                self.display_name()
            );
            Err(Error::new(ErrorKind::Unsupported, message))
        };
        if config.cooperative && !context.0.limits.has_cooperative {
            return lacking("cooperative launch");
        }
        if config.needs_attributes() {
            context.primary().api().cuLaunchKernelEx.get()?;
        }
        // The driver has no attribute for this one.
        if config.programmatic_dependency && capability < ComputeCapability::new(9, 0) {
            return lacking("programmatic dependent launch, which needs 9.0");
        }
        let (Some(cluster), grid) = (config.cluster, config.grid) else { return Ok(()) };
        if !context.0.limits.has_clusters {
            return lacking("clusters, which need 9.0");
        }
        let sizes = [(grid.x, cluster.x), (grid.y, cluster.y), (grid.z, cluster.z)];
        if !sizes.iter().all(|&(grid, cluster)| grid.is_multiple_of(cluster)) {
            return Err(invalid!("clusters of {cluster} do not divide a grid of {grid}"));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `config` passed `check`, `params` points to the arguments, and the kernel may run with them.
    unsafe fn enqueue(
        &self,
        config: &LaunchConfig,
        params: *mut *mut c_void,
        stream: CUstream,
    ) -> Result<()> {
        let LaunchConfig { grid: g, block: b, .. } = *config;
        let (primary, f) = (self.module.context().primary(), self.handle.get());
        let (shared, no_extra) = (config.shared_memory as u32, ptr::null_mut());
        // SAFETY: promised by the caller.
        let result = unsafe {
            if !config.has_options() {
                call!(
                    primary,
                    cuLaunchKernel(
                        f, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, params, no_extra
                    )
                )
            } else if config.needs_attributes() {
                self.enqueue_with_attributes(config, params, stream)
            } else {
                call!(
                    primary,
                    cuLaunchCooperativeKernel(
                        f, g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, params
                    )
                )
            }
        };
        result.map_err(|error| self.explain(error))
    }

    #[cold]
    fn explain(&self, error: Error) -> Error {
        // A fault is earlier work's, so naming this kernel would mislead.
        if error.is_fatal() {
            error
        } else {
            error.during(format_args!("cannot launch {}", self.display_name()))
        }
    }

    /// # Safety
    ///
    /// As for `enqueue`.
    unsafe fn enqueue_with_attributes(
        &self,
        config: &LaunchConfig,
        params: *mut *mut c_void,
        stream: CUstream,
    ) -> Result<()> {
        let mut attributes = attributes(config);
        let raw = raw_config(config, &mut attributes, stream);
        let primary = self.module.context().primary();
        // SAFETY: the attributes outlive the call, and the caller vouches for the rest.
        unsafe {
            call!(primary, cuLaunchKernelEx(&raw, self.handle.get(), params, ptr::null_mut()))
        }
    }
}

/// The result points to `attributes`.
fn raw_config(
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

fn attributes(config: &LaunchConfig) -> SmallVec<[CUlaunchAttribute; 3]> {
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
