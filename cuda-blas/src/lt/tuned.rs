//! What autotuning has measured, kept on disk as a disposable cache.
//!
//! An entry is a text file: its key, and then a line with the nanoseconds and the words of each
//! algorithm that was timed. It only ever picks among the candidates that cuBLASLt offers in this
//! process, so damage can cost speed but cannot run anything else.

use std::fmt::Write as _;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use cuda_driver::Result;

use super::algorithm::Algorithm;
use super::kernel::Kernel;
use super::problem::Alignments;
use crate::handle::Setup;

/// Keys share this many files, which bounds the folder. One that finds another's entry misses.
const FILES: u64 = 1 << 14;
/// Far more than 32 candidates take.
const MAX_BYTES: u64 = 64 << 10;

pub(super) type Timed = Vec<(Algorithm, Duration)>;

pub(super) struct Entry {
    path: PathBuf,
    key: String,
}

impl Entry {
    /// `None` if the cache is off.
    pub(super) fn of(
        setup: &Setup,
        kernel: &Kernel,
        alignments: Alignments,
    ) -> Result<Option<Self>> {
        let Some(folder) = cuda_sys::cache_folder() else { return Ok(None) };
        let device = setup.context.device();
        let key = format!(
            "version 3, {:?} {} with {} multiprocessors, cuBLAS {}, workspace {}, {:?}, {:?}, {}\n",
            device.name()?,
            device.compute_capability(),
            device.multiprocessor_count()?,
            setup.errata.release,
            setup.workspace_size.unwrap_or(0),
            kernel.precision,
            alignments,
            kernel.problem,
        );
        let file = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key) % FILES;
        Ok(Some(Self { path: folder.join("cublaslt").join(format!("{file:04x}")), key }))
    }

    /// `None` unless the entry is whole, and every algorithm in it is one of `candidates`.
    pub(super) fn read(&self, candidates: &[Algorithm]) -> Option<Timed> {
        let mut text = String::new();
        // Opening a FIFO would wait for a writer.
        let path = self.path.is_file().then_some(&self.path)?;
        fs::File::open(path).ok()?.take(MAX_BYTES).read_to_string(&mut text).ok()?;
        let lines = text.strip_prefix(&self.key)?.strip_suffix("\nend\n")?.lines();
        let parse = |line: &str| {
            let (nanoseconds, words) = line.split_once(' ')?;
            let known = candidates.iter().find(|it| format!("{:x?}", it.0.data) == words)?;
            Some((*known, Duration::from_nanos(nanoseconds.parse().ok()?)))
        };
        lines.map(parse).collect::<Option<Timed>>().filter(|timed| !timed.is_empty())
    }

    pub(super) fn write(&self, timed: &Timed) {
        let mut text = self.key.clone();
        for (algorithm, time) in timed {
            let _ = writeln!(text, "{} {:x?}", time.as_nanos(), algorithm.0.data);
        }
        // Always a new file, so that nothing is written through a link or into a FIFO.
        let _ = fs::remove_file(&self.path);
        let made = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = made.and_then(|()| fs::File::create_new(&self.path));
        if let Err(error) = file.and_then(|mut file| file.write_all((text + "end\n").as_bytes())) {
            log::debug!("could not keep a tuning in {}: {error}", self.path.display());
        }
    }
}
