use cuda_driver::ErrorKind;
use cuda_driver::internal::checks::Source;

use crate::{HEADER, instrument, kernel, module};

#[track_caller]
fn assert_refused(units: impl Into<Vec<String>>, part: &str) {
    let error = instrument(units).expect_err(part);
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
}

#[test]
fn what_cannot_be_checked_is_refused_by_name() {
    for (body, part) in [
        ("cp.async.bulk.global.shared::cta.bulk_group [%y], [%r0], 16;", "(TMA)"),
        ("ld.shared::cluster.u32 %r0, [%r1];", "cluster"),
        ("mapa.u64 %d0, %y, 1;", "`mapa.u64`"),
        ("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%y, {%i}];", "texture"),
        ("griddepcontrol.wait;", "programmatic"),
        ("alloca.u64 %d0, 8;", "stack"),
        ("stackrestore.u64 %d0;", "stack"),
        ("wgmma.fence.sync.aligned;", "`wgmma.fence"),
        ("st.async.weak.u32 [%y], 1, [%d0];", "`st.async"),
        ("discard.global.L2 [%y], 128;", "`discard"),
        ("ld.global.novel.u32 %r0, [%y];", "`ld.global.novel.u32`"),
        ("printf %r0, %y, %y;", "`printf`"),
        ("add.u32 %r0, [%y], 1;", "this form of `add.u32`"),
        ("st.global.u8.u64 [%y], 1;", "this form"),
        ("st.global.shared.u32 [%y], 1;", "this form"),
        ("st.global.u32 [%y], {%r0, %r1};", "this form"),
        ("st.global.u32 [%i], 1;", "this form"),
        ("st.shared.u32 [%i+4294967296], 1;", "the offset"),
        ("mov.u32 %r0, %envreg3;", "`%envreg3`"),
        ("mov.u32 %r0, %reserved_smem_offset_1;", "`%reserved_smem_offset_1`"),
        ("call %y, (), prototype;", "indirect call"),
        ("#include \"more.ptx\"", "`#`"),
        ("{ L: } bra L;", "no label"),
    ] {
        assert_refused([module("", body)], part);
    }
}

#[test]
fn a_refusal_names_its_line() {
    let text = module(".file 1 \"caf\\303\\251.cu\"", ".loc 1 12 3\ngriddepcontrol.wait;");
    assert_refused([text], "at café.cu:12");
}

#[test]
fn a_parameter_is_bounded_before_the_kernel_runs() {
    let function = ".func f(.param .b32 a) { .reg .b32 r; ld.param.b32 r, [a]; ret; }";
    for (body, part) in [
        ("ld.param.u64 %d0, [i];", "outside its parameter"),
        ("ld.param.u32 %r0, [y+-4];", "outside its parameter"),
        ("{ .param .b32 a; st.param.b32 [a+4], 1; call f, (a); }", "outside its parameter"),
        ("{ .param .b16 a; call f, (a); }", "does not fit"),
        ("call f;", "does not fit"),
        ("st.param.u32 [i], 1;", "this form"),
        ("st.param.u32 [%y], 1;", "this form"),
    ] {
        assert_refused([module(function, body)], part);
    }
}

#[test]
fn a_call_must_have_a_known_end() {
    let items = ".func g(); .func f() { call g; } .func g() { call f; }
        .extern .func (.param .b64 r) malloc(.param .b64 n);";
    assert_refused([module(items, "call f;")], "recursion");
    assert_refused([module(items, "call (%d0), malloc, (8);")], "`malloc`");
    assert_refused([module(items, "mov.u64 %d0, f;")], "pointer to the function");
}

#[test]
fn printf_needs_a_literal_format_that_follows_no_pointer() {
    let call = "cvta.global.u64 %d0, $str; call (%r0), vprintf, (%d0, %y);";
    for (string, part) in [
        ("$str[3] = {37, 115}", "`%s`"),
        ("$str[5] = {37, 108, 108, 110}", "`%n`"),
        ("$str[5] = {37, 49, 36, 100}", "`%$`"),
        ("$str[2] = {65, 66}", "not a string literal"),
    ] {
        assert_refused([module(&format!(".global .b8 {string};"), call)], part);
    }
    assert_refused([module("", "call (%r0), vprintf, (%y, %y);")], "not a string literal");
}

#[test]
fn units_must_agree() {
    let user = |declared| module(declared, "ld.global.u32 %r0, [v];");
    let other = |items| format!("{HEADER}{items}");
    assert_refused(
        [user(".extern .global .u32 v[4];"), other(".visible .global .u32 v[2];")],
        "differs",
    );
    assert_refused(
        [user(".weak .global .u32 v[4];"), other(".weak .global .u32 v[2];")],
        "differs",
    );
    assert_refused([user(".global .u32 v;"), other(".global .u32 v;")], "their own");
    assert_refused([user(".extern .global .u32 v;"), other(".global .u32 v;")], "no unit defines");
    let caller = module(".extern .func f(.param .b32 a);", "{ .param .b32 a; call f, (a); }");
    assert_refused([caller, other(".visible .func f(.param .b64 a) { ret; }")], "does not fit");
}

#[test]
fn what_is_unknown_in_one_kernel_does_not_refuse_another() {
    let text = module(".global .texref t;", "") + &kernel("other", "novel.op ?? [t, {%i}];");
    let source = Source::new(vec![text]);
    assert!(source.instrument("k", &[true, false], None).is_ok());
    let kind = |name, is_pointer| source.instrument(name, is_pointer, None).unwrap_err().kind();
    assert_eq!(kind("other", &[true, false]), ErrorKind::Unsupported);
    assert_eq!(kind("missing", &[]), ErrorKind::NotFound);
    assert_eq!(kind("k", &[true]), ErrorKind::Signature);
    assert_eq!(kind("k", &[true, true]), ErrorKind::Signature);
}

#[test]
fn input_past_a_limit_is_refused() {
    assert_refused([" ".repeat((256 << 20) + 1)], "256 MiB");
    assert_refused([module("", &("{".repeat(100_000) + &"}".repeat(100_000)))], "nested");
    let chain = |length, calls: &str| {
        let link =
            |it| format!(".func f{it}() {{ {} }}\n", calls.replace('#', &format!("f{}", it + 1)));
        module(
            &format!("{} .func f{length}() {{}}", (0..length).map(link).collect::<String>()),
            "call f0;",
        )
    };
    assert_refused([chain(1000, "call #;")], "nested");
    // Inlining this would never end.
    assert_refused([chain(60, &format!("call #; call #; /*{}*/", " ".repeat(20_000)))], "32 MiB");
}
