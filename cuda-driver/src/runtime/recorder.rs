//! Recording one thread's work on a stream, by sending it to a private stream that is capturing.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, ptr};

use cuda_sys::driver::{CUdeviceptr, CUstream};

use super::{Access, Context, Disposal, GraphMemory, Resource, Retained, Stream, declared};
use crate::base::{Error, ErrorKind, Result, has_forked, lock};
use crate::ordering::{Footprint, Mode, Tenant};
use crate::raw::{Executable, RawStream, Template};

thread_local! {
    /// The recorder of this thread's innermost capture, or null.
    static INNERMOST: Cell<*const Recorder> = const { Cell::new(ptr::null()) };
}

/// A capture that is under way. It lives in the frame of [`Stream::record_graph`].
pub(crate) struct Recorder {
    /// The stream that the program queues on.
    stream: Stream,
    /// Where that work goes. It is private, so that no other thread's work can fall into the graph.
    capturing: Arc<RawStream>,
    is_open: bool,
    has_work: Cell<bool>,
    retained: RefCell<Retained>,
    side_stream: OnceCell<Stream>,
    tenant: RefCell<Tenant>,
    memory: Arc<GraphMemory>,
    /// The recorder of the capture that this one started inside, or null.
    outer: *const Recorder,
}

/// What a finished capture has recorded.
pub(crate) struct Recording {
    pub(crate) executable: Executable,
    pub(crate) template: Template,
    pub(crate) retained: Retained,
    pub(crate) footprint: Footprint,
}

/// While it lives, this thread's work on the recorder's stream goes to the recorder.
struct Redirection<'a>(&'a Recorder);

impl<'a> Redirection<'a> {
    fn begin(recorder: &'a Recorder) -> Self {
        recorder.stream.lane.capturers.fetch_add(1, Relaxed);
        INNERMOST.set(recorder);
        Self(recorder)
    }
}

impl Drop for Redirection<'_> {
    fn drop(&mut self) {
        INNERMOST.set(self.0.outer);
        self.0.stream.lane.capturers.fetch_sub(1, Relaxed);
    }
}

/// This thread's recorders. They must not be kept beyond the present call into the crate.
fn recorders<'a>() -> impl Iterator<Item = &'a Recorder> {
    // SAFETY: each is in a frame further up this thread's stack, and is unlinked before that ends.
    let follow = |link: *const Recorder| unsafe { link.as_ref() };
    iter::successors(follow(INNERMOST.get()), move |inner| follow(inner.outer))
}

impl Stream {
    /// Runs `work`, and records what it queues on this stream. New buffers come from `memory`.
    pub(crate) fn record_graph<T>(
        &self,
        memory: &Arc<GraphMemory>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(Recording, T)> {
        self.refuse_in_capture("start another capture")?;
        let primary = self.context.primary();
        let _entered = primary.enter()?;
        let tenant = Tenant::new(&memory.pool)?;
        let _held = self.context.0.releases.hold(primary)?;
        let mut recorder = Recorder::begin(self, memory, tenant)?;
        let value = {
            let _redirection = Redirection::begin(&recorder);
            work()?
        };
        // `work` may have made another context current.
        let _entered_again = primary.enter()?;
        Ok((recorder.finish()?, value))
    }

    /// What records this thread's work on the stream, if anything does. It must not be kept beyond
    /// the present call into the crate.
    #[inline]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        if self.lane.capturers.load(Relaxed) == 0 { None } else { self.find_recorder() }
    }

    fn find_recorder(&self) -> Option<&Recorder> {
        recorders().find(|recorder| recorder.stream == *self)
    }

    pub(crate) fn refuse_in_capture(&self, action: &str) -> Result<()> {
        if self.is_capture() { Err(refusal(action)) } else { Ok(()) }
    }
}

impl Context {
    pub(crate) fn refuse_in_capture(&self, action: &str) -> Result<()> {
        let is_capturing = recorders().any(|recorder| recorder.stream.context == *self);
        if is_capturing { Err(refusal(action)) } else { Ok(()) }
    }
}

#[cold]
fn refusal(action: &str) -> Error {
    let message = format!(
        "cannot {action} inside Stream::capture, where work is only recorded. Move that out of the \
         captured code, or skip it when is_capture() is true."
    );
    Error::new(ErrorKind::Unsupported, message)
}

impl Recorder {
    fn begin(stream: &Stream, memory: &Arc<GraphMemory>, tenant: Tenant) -> Result<Self> {
        let kept = lock(&stream.context.0.capture_streams).pop();
        let capturing =
            kept.unwrap_or_else(|| Arc::new(RawStream::vacant(stream.context.primary())));
        if capturing.handle().is_null() {
            capturing.create(0)?;
        }
        // Made before the call, so that its drop ends the capture even if the call half fails.
        let recorder = Self {
            stream: stream.clone(),
            capturing,
            is_open: true,
            has_work: Cell::default(),
            retained: RefCell::default(),
            side_stream: OnceCell::new(),
            tenant: RefCell::new(tenant),
            memory: memory.clone(),
            outer: INNERMOST.get(),
        };
        recorder.retained.borrow_mut().add(&memory.resource, Mode::Write);
        recorder.capturing.begin_capture()?;
        Ok(recorder)
    }

    fn end(&mut self) -> Result<Template> {
        let written = self.retained.get_mut().list.iter().filter(|(_, mode)| *mode == Mode::Write);
        written.for_each(|(resource, _)| resource.tracker.set_captured(false));
        let template = self.capturing.end_capture()?;
        self.is_open = false;
        lock(&self.stream.context.0.capture_streams).push(self.capturing.clone());
        Ok(template)
    }

    fn finish(&mut self) -> Result<Recording> {
        let template = self.end()?;
        if !self.has_work.get() {
            log::warn!(
                "a captured graph is empty. Stream::capture records only this thread's work on that \
                 stream."
            );
        }
        let executable = self.stream.context.retry_when_full(|| template.instantiate())?;
        let (retained, footprint) = (self.retained.take(), self.tenant.get_mut().take_footprint());
        Ok(Recording { executable, template, retained, footprint })
    }

    /// The raw stream to queue the work on.
    #[inline]
    pub(super) fn handle(&self) -> CUstream {
        self.capturing.handle()
    }

    /// For work that runs now, to prepare what the graph will use.
    pub(crate) fn side_stream(&self) -> Result<&Stream> {
        match self.side_stream.get() {
            Some(stream) => Ok(stream),
            None => self.stream.context.stream().map(|it| self.side_stream.get_or_init(|| it)),
        }
    }

    /// Memory from the graph's pool. `bytes` is at most `isize::MAX`.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<(Arc<Resource>, CUdeviceptr)> {
        self.stream.context.primary().check_usable()?;
        self.memory.allocate(&mut self.tenant.borrow_mut(), bytes, self.side_stream()?)
    }

    /// Notes that work with these accesses is about to be queued.
    pub(super) fn expect_work(&self, accesses: &[Access<'_>]) {
        let mut retained = self.retained.borrow_mut();
        for (resource, mode) in declared(accesses) {
            match &resource.disposal {
                // This capture allocated the buffer. The graph does not keep it alive, so that dropping it
                // frees its bytes for the capture's later allocations.
                _ if self.tenant.borrow().owns(&resource.tracker) => {}
                Disposal::InGraphPool(pool) => retained.add_result(resource, pool, mode),
                _ => {
                    retained.add(resource, mode);
                    if mode == Mode::Write {
                        resource.tracker.set_captured(true);
                    }
                }
            }
        }
        self.has_work.set(true);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.is_open && !has_forked() {
            // The error or the panic that brought us here is the one to report.
            let _ = self.end();
        }
    }
}
