//! Source lines in the PTX, from which a failed check says where it is.
//!
//! They are asked for by default, and kept out of the machine code, which is then the same as without.

use cuda_sys::Version;

use crate::options::CommandLine;

pub(crate) const FLAGS: [&str; 2] =
    ["--generate-line-info", "--ptxas-options=--suppress-debug-info"];

/// Whether to add [`FLAGS`]. Older compilers cannot keep the lines out of the machine code.
pub(crate) fn are_added(command_line: &CommandLine, version: Version) -> bool {
    version >= Version::new(11, 8) && !command_line.has_lines()
}

/// Takes this machine's folders out of the `.file` directives, so that the
/// PTX is the same wherever it is compiled.
///
/// `users` has the name that the compiler knows each of the user's files by, and its short name. The toolkit's headers and our stand-ins go
/// under `cuda/include`, which tells a check to name the line that called into them instead.
pub(crate) fn with_portable_names<'a>(
    ptx: &str,
    users: impl Iterator<Item = [&'a str; 2]>,
    headers: &[(String, String)],
    toolkit_dirs: &[String],
) -> String {
    let mut users: Vec<_> = users.map(|names| names.map(escaped)).collect();
    users.sort_by_key(|[name, _]| std::cmp::Reverse(name.len()));
    let rename = |line: &str| {
        let (number, path) = line.trim_start().strip_prefix(".file")?.split_once('"')?;
        let (path, _) = path.rsplit_once('"')?;
        let is_meant = |name: &str| {
            path.strip_suffix(name).is_some_and(|it| it.is_empty() || it.ends_with(['/', '\\']))
        };
        let name = users.iter().find(|[name, _]| is_meant(name)).map(|[_, short]| short.clone());
        let name = name.unwrap_or_else(|| {
            let is_toolkit = toolkit_dirs.iter().any(|dir| path.starts_with(&escaped(dir)))
                || headers.iter().any(|(name, _)| is_meant(name));
            let file = path.rsplit('/').flat_map(|it| it.rsplit(r"\\")).next().unwrap_or(path);
            if is_toolkit { format!("cuda/include/{file}") } else { file.into() }
        });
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
