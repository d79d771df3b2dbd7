//! What the record and the site say of a failure.

use cuda_driver::LaunchConfig;
use cuda_driver::internal::checks::{Origin, Record, Site, SiteKind};

use crate::harness::Arg::{In, Null, Struct, U32};
use crate::harness::{Launch, case, program, ptx_of, zeros};

const COPY: &str = r#"extern "C" __global__ void k(const unsigned* x, unsigned* y) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned value = x[i];
    y[i] = value;
}"#;

#[test]
fn the_record_has_the_argument_the_offset_the_length_the_thread_and_the_line() {
    case(|| {
        let launch = Launch::cpp(COPY).config(LaunchConfig::new(2, 40));
        let (site, record) = launch.run(&[In(vec![1; 79]), zeros(80)]).failed();
        let kind = SiteKind::Access { origin: Origin::Parameter(0), bytes: 4, is_write: false };
        assert_eq!((site.kind, site.line), (kind, Some(3)));
        assert!(site.file.unwrap().ends_with("k.cu"));
        let (block, thread) = ([1, 0, 0], [39, 0, 0]);
        assert_eq!(
            record,
            Record { offset: 316, readable: 316, writable: 0, block, thread, ..record }
        );
    });
}

#[test]
fn of_many_failing_threads_one_writes_the_whole_record() {
    case(|| {
        let launch = Launch::cpp(COPY).config(LaunchConfig::new(4, 96));
        let (site, record) = launch.run(&[In(vec![1; 384]), zeros(5)]).failed();
        assert_eq!((site.line, record.readable, record.writable), (Some(4), 20, 20));
        assert_eq!(record.offset, 4 * u64::from(96 * record.block[0] + record.thread[0]));
    });
}

#[test]
fn nothing_is_written_through_in_or_read_through_null() {
    case(|| {
        let launch = Launch::cpp(r#"extern "C" __global__ void k(unsigned* y) { *y += 1; }"#);
        let outcome = launch.run(&[In(vec![1])]);
        assert!(matches!(outcome.failure, Some((_, Record { readable: 4, writable: 0, .. }))));
        assert_eq!(outcome.bad_access(), (Origin::Parameter(0), 0, true));
    });
    case(|| {
        assert_eq!(
            Launch::cpp(COPY).run(&[Null, zeros(1)]).bad_access(),
            (Origin::Parameter(0), 0, false)
        )
    });
}

#[test]
fn each_kind_of_array_is_bounded_by_its_own_size() {
    let source = |statement| {
        format!(
            r#"__device__ unsigned global[4]; __constant__ unsigned constant[4];
            extern __shared__ unsigned dynamic[];
            struct Four {{ unsigned at[4]; }};
            extern "C" __global__ void k(unsigned* y, unsigned i, const __grid_constant__ Four value) {{ {statement} }}"#
        )
    };
    for (statement, origin) in [
        ("global[i] = 1;", Origin::Variable("global".into())),
        ("*y = constant[i];", Origin::Variable("constant".into())),
        ("atomicAdd(dynamic + i, 1);", Origin::DynamicShared),
        ("__shared__ unsigned s[4]; atomicExch(s + i, 1);", Origin::Shared("_ZZ1kE1s".into())),
        ("volatile unsigned a[4] = {}; a[i] = 1; *y = a[*y];", Origin::Local),
        ("*y = value.at[i];", Origin::Value(2)),
    ] {
        case(|| {
            let launch =
                Launch::cpp(&source(statement)).config(LaunchConfig::new(1, 1).shared_memory(16));
            let outcome = launch.run(&[zeros(1), U32(3), Struct(vec![0; 4])]);
            assert_eq!(outcome.checked.writes_variables, statement.starts_with("global"));
            outcome.passed();
            let (site, record) = launch.run(&[zeros(1), U32(4), Struct(vec![0; 4])]).failed();
            assert!(
                matches!(&site.kind, SiteKind::Access { origin: it, .. } if *it == origin),
                "{site:?}"
            );
            assert_eq!((record.offset, record.readable), (16, 16));
        });
    }
}

#[test]
fn constants_strings_and_parameters_cannot_be_written() {
    for (target, origin) in [
        ("cvta.const.u64 %d0, c;", Origin::Variable("c".into())),
        ("cvta.global.u64 %d0, $str;", Origin::Variable("$str".into())),
        ("cvta.param.u64 %d0, i;", Origin::Value(1)),
    ] {
        case(|| {
            let launch = Launch::ptx(
                ".const .u32 c; .global .b8 $str[2] = {65};",
                &format!("{target} st.u8 [%d0], 1;"),
            );
            assert_eq!(launch.run(&[zeros(1), U32(0)]).bad_access(), (origin, 0, true));
        });
    }
}

#[test]
fn a_failed_assertion_has_its_expression_and_line() {
    case(|| {
        let launch = Launch::cpp(
            "extern \"C\" __global__ void k(unsigned i) {\nassert(i != 1);\nassert(i < 2);\n}",
        );
        launch.run(&[U32(0)]).passed();
        let Site { kind, file, line } = launch.run(&[U32(2)]).failed().0;
        assert_eq!((kind, line), (SiteKind::Assert { expression: "i < 2".into() }, Some(3)));
        assert!(file.unwrap().ends_with("k.cu"));
    });
}

#[test]
fn the_line_is_the_innermost_of_the_users_own() {
    let source = r#"#include <cuda_fp16.h>
        __device__ void add(__half* to) {
            atomicAdd(to, __half(1.0f));
        }
        extern "C" __global__ void k(__half* y, unsigned i) { add(y + i); }"#;
    for debug in [false, true] {
        case(|| {
            let launch = Launch::units(vec![ptx_of(program(source).debug(debug))]);
            let site = launch.run(&[zeros(1), U32(2)]).failed().0;
            assert_eq!(site.line, Some(3), "{site:?}");
        });
    }
}
