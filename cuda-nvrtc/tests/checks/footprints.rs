//! Instructions that touch more than one value.

use cuda_driver::LaunchConfig;
use cuda_driver::internal::checks::Origin;

use crate::harness::Arg::{In, InOut, U32};
use crate::harness::{Launch, case, zeros};

const SHARED: &str = ".shared .align 16 .b8 a[128];";

#[test]
fn an_asynchronous_copy_reads_only_as_much_as_it_is_told() {
    let copy = |operands: &str| {
        let body = format!(
            "setp.eq.u32 %p0, %i, 0; cp.async.ca.shared.global {operands}; cp.async.wait_all;
             ld.shared.u32 %r0, [a+4]; st.global.u32 [%y], %r0;"
        );
        Launch::ptx(SHARED, &body)
    };
    case(|| {
        let launch = copy("[a], [%y], 16, %i");
        assert_eq!(launch.run(&[InOut(vec![1, 2]), U32(8)]).passed()[0], [2, 2]);
        assert_eq!(launch.run(&[InOut(vec![1, 2, 3, 4]), U32(99)]).passed()[0], [2, 2, 3, 4]);
        assert_eq!(launch.run(&[zeros(2), U32(9)]).bad_access(), (Origin::Parameter(0), 8, false));
    });
    for operands in ["[a], [%y+1600], 16, %p0", "[a], [%y+1600], 16, %i"] {
        case(|| {
            assert_eq!(copy(operands).run(&[InOut(vec![1]), U32(0)]).passed()[0], [0]);
            assert_eq!(
                copy(operands).run(&[zeros(1), U32(1)]).bad_access(),
                (Origin::Parameter(0), 1600, false)
            );
        });
    }
    case(|| {
        let outcome = copy("[a+128], [%y], 16, 0").run(&[zeros(4), U32(0)]);
        assert_eq!(outcome.bad_access(), (Origin::Shared("a".into()), 128, true));
    });
}

#[test]
fn ldmatrix_is_checked_in_the_lanes_that_give_a_row() {
    case(|| {
        let body = "mov.u32 %r0, %laneid; add.u32 %r0, %r0, %i; mov.u32 %r1, a; mad.lo.u32 %r1, %r0, 16, %r1;
            ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1];";
        let launch = Launch::ptx(SHARED, body).config(LaunchConfig::new(1, 32));
        launch.run(&[zeros(1), U32(0)]).passed();
        assert_eq!(
            launch.run(&[zeros(1), U32(1)]).bad_access(),
            (Origin::Shared("a".into()), 128, false)
        );
    });
}

#[test]
fn a_wmma_matrix_is_checked_to_its_last_element() {
    let all = "{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}";
    // With a stride of 48: 32 lines of 16 halves, 16 of 32, and 8 of 32 floats.
    for (instruction, words) in [
        (
            format!("wmma.load.a.sync.aligned.row.m32n8k16.global.f16 {all}, [%y]"),
            (31 * 48 + 16) / 2,
        ),
        (
            format!("wmma.load.a.sync.aligned.col.m32n8k16.global.f16 {all}, [%y]"),
            (15 * 48 + 32) / 2,
        ),
        (format!("wmma.store.d.sync.aligned.row.m8n32k16.global.f32 [%y], {all}"), 7 * 48 + 32),
    ] {
        for stride in ["%i", "48"] {
            case(|| {
                let launch = Launch::ptx("", &format!("{instruction}, {stride};"))
                    .config(LaunchConfig::new(1, 32));
                launch.run(&[zeros(words), U32(48)]).passed();
                assert_eq!(
                    launch.run(&[zeros(words - 1), U32(48)]).bad_access().0,
                    Origin::Parameter(0)
                );
            });
        }
    }
}

#[test]
fn an_mbarrier_is_a_write_of_shared_memory() {
    case(|| {
        let body =
            "cvta.shared.u64 %d0, a; mad.wide.u32 %d0, %i, 8, %d0; mbarrier.init.b64 [%d0], 1;";
        let launch = Launch::ptx(SHARED, body);
        launch.run(&[zeros(1), U32(15)]).passed();
        assert_eq!(
            launch.run(&[zeros(1), U32(16)]).bad_access(),
            (Origin::Shared("a".into()), 128, true)
        );
    });
}

#[test]
fn printf_reads_only_the_arguments_that_are_there() {
    case(|| {
        let launch = Launch::cpp(
            r#"extern "C" __global__ void k(const unsigned* x, int* y, unsigned i) {
                y[0] = printf("none%%\n");
                y[1] = i ? printf("%u %5.2f %lld\n", i, 1.5, 3ll) : printf("%c\n", 'c');
                y[2] = vprintf("%d %f\n", (char*)x);
            }"#
            .replace("extern", "extern \"C\" __device__ int vprintf(const char*, char*); extern")
            .as_str(),
        );
        assert_eq!(launch.agree(&[In(vec![0; 4]), zeros(3), U32(1)])[1], [0, 3, 2]);
        assert_eq!(launch.agree(&[In(vec![0; 4]), zeros(3), U32(0)])[1], [0, 1, 2]);
        let outcome = launch.run(&[In(vec![0; 3]), zeros(3), U32(0)]);
        assert_eq!(outcome.bad_access(), (Origin::Parameter(0), 15, false));
    });
}

#[test]
fn of_the_drivers_workspace_only_the_grids_barrier_is_allowed() {
    let config = LaunchConfig::new(2, 1).cooperative(true);
    let workspace = "mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1; mov.b64 %d0, {%r0, %r1};
        mad.wide.u32 %d0, %i, 4, %d0; atom.add.u32 %r2, [%d0], 0;";
    for outside in [0, 2] {
        case(|| {
            let launch = Launch::ptx("", workspace).config(config);
            let outcome = launch.run(&[zeros(1), U32(1)]);
            assert!(outcome.checked.needs_cooperative);
            outcome.passed();
            assert_eq!(launch.run(&[zeros(1), U32(outside)]).bad_access().0, Origin::Unknown);
        });
    }
    case(|| {
        let source = r#"#include <cooperative_groups.h>
            extern "C" __global__ void k(unsigned* y) {
                y[blockIdx.x] = blockIdx.x + 1;
                cooperative_groups::this_grid().sync();
                y[2 + blockIdx.x] = y[1 - blockIdx.x];
                cooperative_groups::this_thread_block().sync();
            }"#;
        assert_eq!(Launch::cpp(source).config(config).agree(&[zeros(4)])[0], [1, 2, 2, 1]);
    });
}
