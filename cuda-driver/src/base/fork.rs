//! CUDA's state does not survive `fork`, so a child must not touch it.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Error, ErrorKind, Result};

static FORKED: AtomicBool = AtomicBool::new(false);

#[cfg(unix)]
pub(crate) fn watch_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static WATCHING: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

#[cfg(not(unix))]
pub(crate) fn watch_forks() {}

/// Ask before taking a lock: in the child, its holder may be a thread that no longer exists.
#[inline]
pub(crate) fn has_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Fails in a process that forked after CUDA started.
#[inline]
pub fn refuse_child() -> Result<()> {
    if has_forked() {
        return Err(Error::new(
            ErrorKind::Forked,
            "CUDA cannot be used in a process that forked after CUDA started. \
             Fork before the first CUDA call, or spawn a new process.",
        ));
    }
    Ok(())
}
