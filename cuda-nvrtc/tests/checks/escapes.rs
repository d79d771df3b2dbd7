//! Ways around a check.

use cuda_driver::internal::checks::{Origin, SiteKind};

use crate::harness::Arg::{Hidden, In, InOut, Pointers, U32};
use crate::harness::{Launch, case, zeros};

#[test]
fn neither_a_directive_nor_a_comment_hides_a_store() {
    case(|| {
        let launch = Launch::cpp(
            r#"extern "C" __global__ void k(unsigned* y, unsigned i) {
                asm volatile("// { ;\n /* } ; */");
                asm volatile(".loc 1 2 3\n st.u32 [%0], 5;" :: "l"(y + i) : "memory");
            }"#,
        );
        assert_eq!(launch.run(&[zeros(2), U32(1)]).passed()[0], [0, 5]);
        assert_eq!(
            launch.run(&[zeros(2), U32(900)]).bad_access(),
            (Origin::Parameter(0), 3600, true)
        );
    });
}

#[test]
fn a_shadowed_array_keeps_its_own_size() {
    case(|| {
        let launch = Launch::ptx(
            ".shared .align 4 .b8 a[4096];",
            "{ .shared .align 4 .b8 a[16]; .reg .b32 %laneid; .reg .pred %p0;
               mov.u32 %laneid, a; mad.lo.u32 %laneid, %i, 4, %laneid; bra $L0; trap;
               $L0: st.shared.u32 [%laneid], 1; }
             bra $L0; trap;
             $L0: st.shared.u32 [a+4092], 2; mov.u32 %r0, %laneid; st.global.u32 [%y], %r0;",
        );
        assert_eq!(launch.run(&[InOut(vec![9]), U32(3)]).passed()[0], [0]);
        assert_eq!(
            launch.run(&[zeros(1), U32(4)]).bad_access(),
            (Origin::Shared("a".into()), 16, true)
        );
    });
}

/// The simulator fills what is unwritten with a large number, so only a zero lands in `y`.
#[test]
fn what_was_never_written_is_zero() {
    let functions = ".func (.param .b64 out) none() { ret; }
        .func (.param .b64 out) same(.param .b64 in) {
            .reg .b64 v; ld.param.b64 v, [in]; st.param.b64 [out], v; ret; }";
    case(|| {
        for unwritten in [
            "",
            "setp.ne.u32 %p0, %i, 0; @%p0 mov.b64 %d0, 800;",
            "setp.eq.u32 %p0, %i, 0; @%p0 bra SKIP; mov.b64 %d0, 800; SKIP:",
            "{ .param .b64 r; call (r), none; ld.param.b64 %d0, [r]; }",
            "{ .param .b64 r; .param .b64 a; call (r), same, (a); ld.param.b64 %d0, [r]; }",
            "{ .param .b64 r; call (r), none; ld.param.u8 %d0, [r+1]; }",
            "{ .local .align 8 .b8 a[16]; ld.local.u64 %d0, [a+8]; }",
            "{ .local .align 8 .b8 a[1024]; ld.local.u64 %d0, [a+1016]; }",
            "addc.u64 %d0, 0, 0;",
        ] {
            let body = format!("{unwritten} add.s64 %d1, %y, %d0; st.global.u32 [%d1], 7;");
            assert_eq!(
                Launch::ptx(functions, &body).run(&[zeros(1), U32(0)]).passed()[0],
                [7],
                "{unwritten}"
            );
        }
    });
}

#[test]
fn limits_neither_wrap_nor_fall_short() {
    let source = r#"extern "C" __global__ void k(unsigned* y, unsigned i) {
        volatile unsigned* v = y;
        if (i == 0) *(uint4*)y = make_uint4(1, 2, 3, 4);
        else if (i == 1) v[-(long long)i] = 1;
        else if (i == 2) v[(unsigned long long)i << 29] = 1;
        else if (i == 3) { v[i - 1] = 1; v[i] = 1; }
        else y[2] = 1;
    }"#;
    for (i, offset) in [(0, 0), (1, -4), (2, 1 << 32), (3, 12)] {
        case(|| {
            let launch = Launch::cpp(source);
            assert_eq!(launch.run(&[zeros(3), U32(4)]).passed()[0], [0, 0, 1]);
            assert_eq!(
                launch.run(&[zeros(3), U32(i)]).bad_access(),
                (Origin::Parameter(0), offset, true)
            );
        });
    }
}

#[test]
fn a_pointer_from_a_table_reaches_only_what_the_launch_allows() {
    let source = r#"__device__ __noinline__ void set(unsigned* to) { *to = 6; }
        extern "C" __global__ void k(unsigned* y, unsigned i, unsigned* const* table) {
            __shared__ unsigned own;
            own = 0;
            set(i < 9 ? table[i] : &own);
            y[1] = own;
        }"#;
    // The table itself, what is declared for reading, and what is not declared.
    for bad in [1, 3, 7] {
        case(|| {
            let others = vec![zeros(1), In(vec![0]), zeros(1), zeros(1), zeros(1), Hidden(vec![0])];
            let launch = Launch::cpp(source).beside(others);
            let run = |i| launch.run(&[zeros(2), U32(i), Pointers(vec![0, 2, 3, 4, 5, 6, 7, 8])]);
            assert_eq!(run(0).passed()[0], [6, 0]);
            assert_eq!(run(9).passed()[0], [0, 6]);
            for declared in [2, 4, 5, 6] {
                assert_eq!(run(declared).passed()[declared as usize + 1], [6]);
            }
            assert_eq!(run(bad).bad_access().0, Origin::Unknown);
        });
    }
}

#[test]
fn the_index_of_a_computed_branch_is_bounded() {
    case(|| {
        let launch = Launch::ptx(
            "",
            "T: .branchtargets A, B; brx.idx %i, T; A: ret; B: st.global.u32 [%y], 2;",
        );
        assert_eq!(launch.run(&[zeros(1), U32(1)]).passed()[0], [2]);
        let (site, record) = launch.run(&[zeros(1), U32(2)]).failed();
        assert_eq!((site.kind, record.offset), (SiteKind::Branch, 2));
    });
}

#[test]
fn a_function_cannot_run_off_its_end() {
    case(|| {
        let function = ".func (.reg .b32 out) f(.reg .b32 in) {
            .reg .pred p; add.u32 out, in, 3; setp.eq.u32 p, in, 0; @p ret; }";
        let launch = Launch::ptx(function, "call (%r0), f, (%i); st.global.u32 [%y], %r0;");
        assert_eq!(launch.run(&[zeros(1), U32(0)]).passed()[0], [3]);
        assert_eq!(launch.run(&[zeros(1), U32(1)]).failed().0.kind, SiteKind::End);
    });
}

#[test]
fn a_check_does_not_outlive_its_address() {
    for body in [
        // The register changes within a block, under a guard, and around a loop.
        "st.global.u32 [%y], 1; mad.wide.u32 %y, %i, 4, %y; st.global.u32 [%y], 1;",
        "st.global.u32 [%y], 1; setp.ne.u32 %p0, %i, 0; @%p0 add.s64 %y, %y, 8; st.global.u32 [%y], 1;",
        "st.global.u32 [%y], 1; L: st.global.u32 [%y], 1; add.s64 %y, %y, 4; bra L;",
        // The earlier check is on another path, or did not run.
        "mov.b64 %d0, %y; setp.ne.u32 %p0, %i, 0; @%p0 bra L; st.global.u32 [%d0+8], 1; L: st.global.u32 [%d0+8], 1;",
        "setp.eq.u32 %p0, %i, 0; @%p0 st.global.u32 [%y+8], 1; st.global.u32 [%y+8], 1;",
        // The sum wraps in 32 bits, so the second address is not just below the first.
        "sub.u32 %r0, %i, 2; mad.wide.u32 %d0, %r0, 4, %y; st.global.u32 [%d0+8], 1;",
    ] {
        case(|| {
            let outcome = Launch::ptx("", body).run(&[zeros(2), U32(2)]);
            assert_eq!(outcome.bad_access(), (Origin::Parameter(0), 8, true), "{body}");
        });
    }
}

#[test]
fn an_index_is_trusted_only_as_far_as_it_is_bounded() {
    for (index, i) in [
        ("and.b32 %r0, %i, 4;", 4),
        ("rem.u32 %r0, %i, 5;", 4),
        ("rem.s32 %r0, %i, 4;", u32::MAX),
        ("shr.s32 %r0, %i, 30;", u32::MAX),
        ("shr.u32 %r0, %i, 29;", 1 << 31),
        ("min.s32 %r0, %i, 3;", u32::MAX),
        ("and.b32 %r0, %i, 3; sub.u32 %r0, %r0, 1;", 0),
        ("and.b32 %r0, %i, 3; or.b32 %r0, %r0, 4;", 0),
        ("and.b32 %r0, %i, 3; setp.ne.u32 %p0, %i, 0; @%p0 mov.u32 %r0, %i;", 4),
        ("mov.u32 %r0, %tid.x; add.u32 %r0, %r0, 4;", 0),
    ] {
        case(|| {
            let body = format!(
                "{index} mov.u32 %r1, a; mad.lo.u32 %r1, %r0, 4, %r1; st.shared.u32 [%r1], 1;"
            );
            let outcome =
                Launch::ptx(".shared .align 4 .b8 a[16];", &body).run(&[zeros(1), U32(i)]);
            assert_eq!(outcome.bad_access().0, Origin::Shared("a".into()), "{index}");
        });
    }
}
