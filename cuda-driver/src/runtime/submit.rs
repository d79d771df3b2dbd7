//! The one way that work reaches a stream, or the capture that records this thread's work on it.

use cuda_sys::driver::CUstream;

use super::{Access, Stream, declared};
use crate::base::Result;
use crate::ordering::submit;

impl Stream {
    /// Runs `call` with the context current, and with the raw stream that it must queue its work on.
    /// That work follows the uses that conflict with `accesses`, and later ones follow it. The caller
    /// holds a borrow that matches each access.
    pub(crate) fn enqueue<R>(
        &self,
        accesses: &[Access<'_>],
        call: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        declared(accesses).try_for_each(|(it, _)| self.context.refuse_other(&it.context))?;
        self.enqueue_allowed(accesses, call)
    }

    /// As `enqueue`, for work that may also reach the memory of peers.
    pub(crate) fn enqueue_reaching_peers(
        &self,
        accesses: &[Access<'_>],
        call: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        if declared(accesses).any(|(it, _)| it.context != self.context) {
            declared(accesses).try_for_each(|(it, _)| self.context.refuse_unreachable(it))?;
            // A capture only notes the accesses. Each replay then orders them against the peer's work.
            if !self.is_capture() {
                return self.enqueue_with_stand_ins(accesses, || call(self.as_raw()));
            }
        }
        self.enqueue_allowed(accesses, call)?
    }

    /// Whether [`enqueue_at_once`](Self::enqueue_at_once) may take these accesses, as it usually may.
    #[inline(always)]
    pub(crate) fn has_passes(&self, accesses: &[Access<'_>]) -> bool {
        for (resource, mode) in declared(accesses) {
            if resource.context != self.context || !resource.tracker.has_pass(self.lane.index, mode)
            {
                return false;
            }
        }
        !self.is_capture()
    }

    /// What `enqueue` comes to where [`has_passes`](Self::has_passes) holds, and `call` cannot panic.
    #[inline(always)]
    pub(crate) fn enqueue_at_once<R>(
        &self,
        accesses: &[Access<'_>],
        call: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let _entered = self.context.primary().enter()?;
        let result = call(self.lane.stream.handle());
        let tick = self.lane.tick();
        for (resource, mode) in declared(accesses) {
            resource.tracker.renew_pass(self.lane, tick, mode);
        }
        Ok(result)
    }

    fn enqueue_allowed<R>(
        &self,
        accesses: &[Access<'_>],
        call: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let _entered = self.context.primary().enter()?;
        if let Some(recorder) = self.recorder() {
            recorder.expect_work(accesses);
            return Ok(call(recorder.handle()));
        }
        let trackers = declared(accesses).map(|(resource, mode)| (&resource.tracker, mode));
        submit(self.lane, trackers, || call(self.lane.stream.handle()))
    }
}
