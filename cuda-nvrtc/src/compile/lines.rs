//! Source lines in the PTX, from which a failed check says where it is.
//!
//! They are asked for by default, and kept out of the machine code, which is then the same as without.

use cuda_sys::Version;

use crate::includes::short_names::file_name;
use crate::options::CommandLine;

pub(crate) const FLAGS: [&str; 2] =
    ["--generate-line-info", "--ptxas-options=--suppress-debug-info"];

/// Whether to add [`FLAGS`]. Older compilers cannot keep the lines out of the machine code.
pub(crate) fn are_added(command_line: &CommandLine, version: Version) -> bool {
    version >= Version::new(11, 8) && !command_line.has_lines()
}

/// Takes the working directory and the toolkit's folder out of the `.file` directives, so that the
/// PTX is the same wherever it is compiled. `users` are the names that the user's files were given.
pub(crate) fn with_portable_names<'a>(ptx: &str, users: impl Iterator<Item = &'a str>) -> String {
    let mut users: Vec<String> = users.map(escaped).collect();
    users.sort_by_key(|name| std::cmp::Reverse(name.len()));
    let rename = |line: &str| {
        let (number, path) = line.trim_start().strip_prefix(".file")?.split_once('"')?;
        let (path, _) = path.rsplit_once('"')?;
        let is_meant = |name: &&String| {
            path.strip_suffix(*name).is_some_and(|it| it.is_empty() || it.ends_with(['/', '\\']))
        };
        let name = users.iter().find(is_meant).cloned();
        let name = name.unwrap_or_else(|| format!("cuda/include/{}", file_name(path)));
        Some(format!("\t.file{number}\"{name}\"\n"))
    };
    ptx.split_inclusive('\n').map(|line| rename(line).unwrap_or_else(|| line.into())).collect()
}

/// As NVRTC writes it in PTX.
fn escaped(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b'\\' | b'"' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    name.bytes().map(escape).collect()
}
