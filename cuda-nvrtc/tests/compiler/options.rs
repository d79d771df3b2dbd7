use cuda_nvrtc::{ErrorKind, Standard};

use crate::support::*;

#[test]
fn the_standard_is_cpp17_unless_set() {
    let program = || uncached(STORE_VALUE).define("VALUE", "__cplusplus");
    stores(&program(), 201703);
    stores(&program().standard(Standard::Cpp11), 201103);
    stores(&program().standard(Standard::Cpp14), 201402);
    stores(&program().option("-std=c++14"), 201402);
}

#[test]
fn fast_math_approximates_division() {
    let program = || uncached("__global__ void k(float* x) { x[0] /= x[1]; }");
    assert_contains(build(&program()).ptx(), "div.rn.f32");
    assert_contains(build(&program().fast_math(true)).ptx(), "div.approx.ftz.f32");
}

#[test]
fn line_info_and_debug_reach_the_code() {
    let program = || uncached(STORE_VALUE).define("VALUE", 1).name("mine.cu");
    let has_lines = |cubin: &[u8]| cubin.windows(11).any(|it| it == b".debug_line");
    let [plain, with_lines] =
        [false, true].map(|it| program().line_info(it).compile("sm_80").unwrap());
    assert_contains(plain.ptx(), "\"mine.cu\"");
    assert!(!has_lines(plain.cubin().unwrap()) && has_lines(with_lines.cubin().unwrap()));
    assert_contains(with_lines.ptx(), "mine.cu");
    assert_contains(with_lines.ptx(), ".target sm_80\n");
    assert_contains(build(&program().debug(true).line_info(true)).ptx(), ".target sm_80, debug");
}

#[test]
fn the_register_cap_reaches_the_assembler() {
    let source = "__global__ void k(volatile float* x) {
        float held[48];
        for (int i = 0; i < 48; i++) held[i] = x[i];
        for (int i = 0; i < 48; i++) x[i] = held[47 - i];
    }";
    let registers = |program: cuda_nvrtc::Program| -> u32 {
        let compiled = program.option("--ptxas-options=-v").compile("sm_80").unwrap();
        compiled.log().split("Used ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    };
    assert!(registers(uncached(source)) > 48);
    assert_eq!(registers(uncached(source).max_registers(32)), 32);
}

#[test]
fn relocatable_code_may_leave_a_function_undefined() {
    let program =
        || uncached("__device__ int other(); __global__ void k(int* x) { *x = other(); }");
    assert_contains(program().compile("sm_80").unwrap_err(), "Program::link");
    assert!(program().relocatable(true).compile("sm_80").unwrap().cubin().is_some());
}

#[test]
fn a_define_stays_text() {
    let source = r#"static_assert(sizeof(TEXT) == sizeof("a, b -DVALUE=1 \"c\""), "");"#;
    let program = uncached(format!("{source}{STORE_VALUE}"))
        .define("TEXT", r#""a, b -DVALUE=1 \"c\"""#)
        .define("SUM(a, b)", "((a) + (b))")
        .define("VALUE", 1)
        .define("VALUE", "SUM(700, 7)");
    stores(&program, 707);
}

#[test]
fn malformed_text_is_refused_by_name() {
    let program = || uncached("");
    for (program, named) in [
        (program().define("A=1 -DB", 1), "A=1 -DB"),
        (program().define("", 1), "macro name"),
        (program().define("A", "1\n#include <x>"), "one line"),
        (program().define("A", "1\\"), "backslash"),
        (program().header("a\".h", ""), "cannot name a header"),
        (program().include_dir("a\0b"), "NUL"),
        (program().instantiate("k); int x = (1"), "not a name expression"),
        (program().instantiate("k // \n"), "not a name expression"),
        (program().option("-w\0"), "NUL"),
        (program().option("-arch=sm_80"), "Program::architecture"),
        (program().option("--pch"), "precompiled_headers"),
        (program().option("-dlto"), "no loadable code"),
        (program().option("--no-such-option"), "--no-such-option"),
    ] {
        let error = failure(&program);
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert_contains(error, named);
    }
}

#[test]
fn any_program_name_is_usable() {
    for name in ["-G", "a\"b\n.cu", "", "é.cu"] {
        let program = uncached("__global__ void k(int* x) { int unused; *x = 1; }").name(name);
        let compiled = program.line_info(true).compile("sm_80").unwrap();
        assert_eq!(compiled.warnings()[0].file().unwrap().to_str(), Some(name));
    }
}

#[test]
fn name_expressions_give_symbols_and_the_probe_adds_none() {
    let source = "namespace n { __device__ int count; __global__ void plain(int* x) { *x = count; }
        template <class T, int N> __global__ void fill(T* x) { *x = N; } }";
    let program = uncached(source).instantiate("n::fill<float,4>").instantiate("&n::count");
    let compiled = build(&program.instantiate("n::plain"));
    assert_eq!(compiled.kernel_names(), ["n::fill<float, 4>", "n::plain"]);
    assert_eq!(compiled.lowered_name("n::fill<float, 4>"), Some("_ZN1n4fillIfLi4EEEvPT_"));
    assert_eq!(compiled.lowered_name("&n::count"), Some("_ZN1n5countE"));
    assert_eq!(compiled.lowered_name("absent"), None);
    assert!(!compiled.ptx().contains("cuda_safe") && compiled.log().is_empty());
}
