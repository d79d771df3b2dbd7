//! Keeps the folders of the user's files out of the code, so that a bundle is the same wherever it
//! is made. `__FILE__`, and so each `assert`, would put them there.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::includes::Inputs;

/// Maps each file's absolute path to a short name, which a `#line` at its top then sets.
#[derive(Default)]
pub(crate) struct ShortNames(HashMap<String, String>);

impl ShortNames {
    pub(crate) fn new(inputs: &Inputs) -> Self {
        let names = inputs.files.iter().map(|file| &file.name);
        let mut taken: HashSet<String> = names.clone().cloned().collect();
        let paths = names.enumerate().filter(|(_, name)| Path::new(name).is_absolute());
        let shorten = |(index, name): (usize, &String)| {
            let mut short = file_name(name).to_owned();
            // Short names must be unique, so that `restore` can map them back to paths.
            while !taken.insert(short.clone()) {
                short = format!("{index}/{short}");
            }
            (name.clone(), short)
        };
        Self(paths.map(shorten).collect())
    }

    /// What the compiler takes the file `name` to be called.
    pub(crate) fn of<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, String::as_str)
    }

    /// Renames the file `name`, and leaves its lines' numbers as they are.
    pub(crate) fn apply(&self, name: &str, text: &mut String) {
        if let Some(short) = self.0.get(name) {
            text.insert_str(0, &format!("#line 1 \"{short}\"\n"));
        }
    }

    /// Puts the full name back at the start of each message, which reads `k.cu(3): error`.
    pub(crate) fn restore(&self, log: &mut String) {
        if self.0.is_empty() {
            return;
        }
        let full: HashMap<_, _> = self.0.iter().map(|(name, short)| (&**short, name)).collect();
        let restore = |line: &str| {
            let (short, _) = line.split_once("): ")?.0.rsplit_once('(')?;
            Some(format!("{}{}", full.get(short)?, &line[short.len()..]))
        };
        *log =
            log.split_inclusive('\n').map(|it| restore(it).unwrap_or_else(|| it.into())).collect();
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
