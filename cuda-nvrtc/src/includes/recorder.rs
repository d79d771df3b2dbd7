//! Looks for files, and records what the answers depend on.

use std::collections::HashMap;

use crate::base::dependency::{Dependency, State};

/// Searches the disk, and remembers every place where a new file would change the answer.
#[derive(Default)]
pub(crate) struct Recorder {
    pub(crate) dependencies: Vec<Dependency>,
    /// For each absence that was tested, whether it held.
    absences: HashMap<Dependency, bool>,
}

impl Recorder {
    pub(crate) fn record(&mut self, path: &str, state: State) {
        self.dependencies.push(Dependency { path: path.into(), state });
    }

    /// Whether `path` is a file, or a pipe or device. The caller records the state of one that is.
    pub(crate) fn is_file(&mut self, path: &str) -> bool {
        !self.is_absent(path, State::NoFile)
    }

    pub(crate) fn find(&mut self, folder: &str, name: &str) -> Option<String> {
        let path = format!("{folder}/{name}");
        // Test the folders first. One record that `cuda/` is absent then replaces hundreds, one for
        // each header below it.
        let mut ends = name.match_indices('/').map(|(end, _)| folder.len() + 1 + end);
        (ends.all(|end| !self.is_absent(&path[..end], State::NoFolder)) && self.is_file(&path))
            .then_some(path)
    }

    /// Tests an absence once, and records it if it holds.
    fn is_absent(&mut self, path: &str, state: State) -> bool {
        let absence = Dependency { path: path.into(), state };
        *self.absences.entry(absence).or_insert_with_key(|absence| {
            absence.holds().then(|| self.dependencies.push(absence.clone())).is_some()
        })
    }
}
