//! Follows `.loc`, to give each instruction the line that its author would look at.

use std::collections::HashMap;

use super::index::Unit;
use super::lexer::Lexer;
use crate::base::Result;
use crate::checks::tree::Place;

/// A file's number, a line and a column.
type Location = (u64, u32, u64);

pub(super) struct Lines<'a> {
    pub(super) current: Option<Place<'a>>,
    /// The call that this function is inlined at.
    caller: Option<Place<'a>>,
    /// What each location last stood for. An `inlined_at` names an earlier one.
    seen: HashMap<Location, Option<Place<'a>>>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(caller: Option<Place<'a>>) -> Self {
        Self { current: caller, caller, seen: HashMap::new() }
    }

    /// Reads what follows `.loc`. It has no semicolon, so its grammar alone says where it ends.
    pub(super) fn read(&mut self, lexer: &mut Lexer<'_>, unit: &'a Unit) -> Result<()> {
        let place = |(file, line, _): Location| {
            unit.files.get(&file).filter(|_| line > 0).map(|file| Place { file, line })
        };
        let (own, mut caller) = (location(lexer)?, self.caller);
        while lexer.eat(",") {
            if lexer.eat("function_name") {
                lexer.take();
                if lexer.eat("+") {
                    lexer.number::<u64>()?;
                }
            } else {
                lexer.expect("inlined_at")?;
                let at = location(lexer)?;
                caller = self.seen.get(&at).copied().unwrap_or_else(|| place(at));
            }
        }
        let users = place(own).filter(|place| !is_toolkit_header(place.file));
        self.current = users.or(caller).or(place(own)).or(self.current);
        self.seen.insert(own, self.current);
        Ok(())
    }
}

fn location(lexer: &mut Lexer<'_>) -> Result<Location> {
    Ok((lexer.number()?, lexer.number()?, lexer.number()?))
}

/// Guesses from the folder above `include`, such as `cuda-12.4`, `cu13`, `v12.4` or `x86_64-linux`.
fn is_toolkit_header(path: &str) -> bool {
    let is_toolkit = |folder: &str| {
        let stem = folder.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        ["cuda", "cuda-", "cu", "v", "usr", "cuda_runtime", "cuda_cccl", "cuda_nvcc"]
            .contains(&stem)
            || folder.ends_with("-linux")
    };
    let parts = || path.rsplit(['/', '\\']).take(16);
    parts().next().is_some_and(|name| name.starts_with("__nv_"))
        || parts().zip(parts().skip(1)).any(|(part, above)| part == "include" && is_toolkit(above))
}
