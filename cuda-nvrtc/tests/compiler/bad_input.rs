//! Input that would crash or hang NVRTC, or take memory out of proportion.

use cuda_nvrtc::ErrorKind;

use crate::support::*;

const KERNEL: &str = "\n__global__ void k(int* x) { *x = 1; }";

#[test]
fn a_source_name_past_the_limit_is_refused() {
    let programs = |length: usize| {
        let name = "n".repeat(length);
        let with_line = |line: String| uncached(line + KERNEL);
        [
            uncached(KERNEL).name(&name),
            uncached(format!("#include \"{name}\"")).header(&name, KERNEL),
            with_line(format!("#line 1 \"{name}\"")),
            with_line(format!("# 1 \"{name}\"")),
            with_line("#line 1 NAME".into()).define("NAME", format!("\"{name}\"")),
            uncached("#include <a.h>").header("a.h", format!("#line 1 \"{name}\"{KERNEL}")),
        ]
        .map(|program| program.line_info(true).compile("sm_80"))
    };
    for outcome in programs(4096) {
        assert_eq!(outcome.unwrap().kernel_names(), ["k"]);
    }
    for outcome in [4097, 16_000].into_iter().flat_map(programs) {
        let error = outcome.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::InvalidArgument), "{error}");
        assert_contains(&error, "limit of 4096 bytes");
        assert!(error.to_string().len() < 200);
    }
}

#[cfg(unix)]
#[test]
fn a_fifo_is_refused_and_never_opened() {
    // The toolkit's cuda.h, which NVRTC reads by itself, includes the second.
    for (fifo, include) in [("pipe.h", "pipe.h"), ("stdlib.h", "cuda.h")] {
        let project = Project::new();
        let program = |preamble: String| {
            project.program(&preamble).include_dir(project.path("include")).define("VALUE", 701)
        };
        project.write("include/other.h", "");
        let path = project.path("include").join(fifo);
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        stores(&program(format!("#if 0\n#include <{include}>\n#endif")), 701);
        let error = failure(&program(format!("#include <{include}>")));
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert_contains(error, &format!("{}: it is a pipe", path.display()));
    }
}

#[test]
fn many_warnings_on_one_line_do_not_each_repeat_it() {
    for count in [300, 3000] {
        let variables: String = (0..count).map(|index| format!("int v{index}; ")).collect();
        let compiled = build(&uncached(format!("__global__ void k() {{ {variables} }}")));
        assert_eq!(compiled.warnings().len(), count);
        assert!(compiled.warnings().iter().all(|warning| warning.to_string().len() < 600));
        assert!(compiled.log().len() < 4 << 20, "{}", compiled.log().len());
    }
}

#[test]
fn the_caret_stays_under_its_word_in_a_line_that_is_cut() {
    let padding = "/* é */ ".repeat(100);
    let error = failure(&uncached(format!("{padding}int x = missing; {padding}")));
    let shown = error.diagnostics()[0].to_string();
    let column_of = |part: &str| {
        let line = shown.lines().skip(1).find(|line| line.contains(part))?;
        Some(line.split(part).next()?.chars().count())
    };
    assert!(shown.len() < 600, "{shown}");
    assert_eq!(column_of("^").is_some(), version().major() >= 12, "{shown}");
    assert_eq!(column_of("^"), column_of("missing"), "{shown}");
}
