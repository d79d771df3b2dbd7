use cuda_driver::{ArgList, Dynamic, ErrorKind, In, InOut, Kernel, LaunchConfig};
use half::f16;

use crate::support::{assert_contains, context, uncached};

const SOURCE: &str = "__global__ void axpy(float a, const float* x, float* y) { *y += a * *x; }";

/// The kernel from a program, and from a bundle.
fn kernels() -> [Kernel<Dynamic>; 2] {
    let (ctx, program) = (context(), uncached(SOURCE));
    let bundle = program.bundle(&["compute_75"]).unwrap();
    [
        program.kernel::<Dynamic>(&ctx, "axpy").unwrap(),
        bundle.kernel::<Dynamic>(&ctx, "axpy").unwrap(),
    ]
}

#[test]
fn the_parameters_are_listed_with_names_and_types() {
    for kernel in kernels() {
        let parameters = kernel.parameters().unwrap().iter();
        let listed: Vec<_> = parameters
            .map(|it| (it.name(), it.type_name(), it.is_buffer(), it.is_mutable()))
            .collect();
        let expected = [
            ("a", "float", false, false),
            ("x", "const float*", true, false),
            ("y", "float*", true, true),
        ];
        assert_eq!(listed, expected);
    }
}

#[test]
fn each_wrong_argument_is_refused_by_name() {
    let stream = context().stream().unwrap();
    let (x, halves) = (stream.upload(&[3.0_f32]).unwrap(), stream.upload(&[f16::ONE; 2]).unwrap());
    for kernel in kernels() {
        let mut y = stream.upload(&[1.0_f32]).unwrap();
        let launch = |list: &ArgList<'_>| stream.launch(&kernel, LaunchConfig::new(1, 1), list);
        let refused = |list: &ArgList<'_>, part| {
            let error = launch(list).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Signature);
            assert_contains(error, part);
        };
        refused(ArgList::new().push(2.0_f32).push(&halves).push(&mut y), "`const float* x`");
        refused(ArgList::new().push(2.0_f32).push(&x).push(&y), "`float* y`");
        refused(ArgList::new().push(2_u32).push(&x).push(&mut y), "`float a`");
        launch(ArgList::new().push(2.0_f32).push(&x).push(&mut y)).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [7.0]);
    }
}

#[test]
fn a_kernel_that_is_taken_from_the_module_is_checked_too() {
    let (ctx, program) = (context(), uncached(SOURCE));
    let bundle = program.bundle(&["compute_75"]).unwrap();
    for module in [program.module(&ctx).unwrap(), bundle.module(&ctx).unwrap()] {
        assert_eq!(module.kernel::<Dynamic>("axpy").unwrap().parameters().unwrap().len(), 3);
        let same_sizes = module.kernel::<(i32, In<f32>, InOut<f32>)>("axpy");
        assert_contains(same_sizes.unwrap_err(), "`float` in C++ and `i32` in Rust");
    }
}
