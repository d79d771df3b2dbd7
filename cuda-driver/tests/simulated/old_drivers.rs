use cuda_driver::LaunchConfig;
use cuda_sim::{Config, Profile};

use crate::simulate;
use crate::support::{Mix, assert_fails, graph_of};

#[test]
fn memory_kernels_and_graphs_work_on_every_driver_with_and_without_pools() {
    for profile in [Profile::Cuda11_0, Profile::Cuda11_8, Profile::Cuda12_4, Profile::Cuda13] {
        for pools in [true, false] {
            simulate(Config::new().profile(profile).pools(pools), |_, ctx| {
                let pool = ctx.memory_pool();
                assert_eq!(pool.is_stream_ordered(), pools && profile != Profile::Cuda11_0);
                assert_eq!(
                    (ctx.driver_version().major(), ctx.driver_version().minor()),
                    profile.version()
                );
                let (mix, first, second) = (Mix::new(ctx)?, ctx.stream()?, ctx.stream()?);
                let (source, mut target) = (first.upload(&[2])?, first.upload(&[1])?);
                mix.run(&second, &mut target, &source)?;
                first.replay(&graph_of(ctx, |on| mix.run(on, &mut target, &source))?)?;
                drop(source);
                assert_eq!(second.download(&target)?, [17]);
                assert_fails!(mix.0.module().kernel::<()>("mix"), Signature);
                pool.set_retention(Some(0))?;
                pool.trim(0)?;
                assert_eq!(pool.stats()?.in_use, 4);
                ctx.device().uuid().map(drop)
            });
        }
    }
}

#[test]
fn what_the_driver_or_the_device_lacks_is_unsupported_by_name() {
    let old_driver =
        (Config::new().profile(Profile::Cuda11_0), "cuLaunchKernelEx, which came with CUDA 11.6");
    let old_device = (Config::new().compute_capability(8, 6), "9.0");
    for (config, cause) in [old_driver, old_device] {
        simulate(config, |_, ctx| {
            let (mix, stream) = (Mix::new(ctx)?, ctx.stream()?);
            let (source, mut target) = (stream.upload(&[2])?, stream.upload(&[1])?);
            let plain = LaunchConfig::new(2, 1);
            for config in [plain.cluster(2), plain.programmatic_dependency(true)] {
                let launched = stream.launch(&mix.0, config, (&mut target, &source, 0));
                assert_fails!(launched, Unsupported, cause);
            }
            Ok(())
        });
    }
    simulate(Config::new().profile(Profile::Cuda11_0), |_, ctx| {
        let graph = graph_of(ctx, |_| Ok(()))?;
        assert_fails!(graph.write_dot("unused.dot"), Unsupported, "cuGraphDebugDotPrint", "11.3");
        Ok(())
    });
}

#[test]
fn no_device_is_an_error_and_no_panic() {
    cuda_sim::isolated(Config::new().devices(0), |_| {
        assert_fails!(cuda_driver::Context::new(0), Unavailable, "CUDA_ERROR_NO_DEVICE");
    });
}

#[test]
fn registered_memory_is_refused_to_a_kernel_that_cannot_address_it() {
    simulate(Config::new(), |_, ctx| {
        let (mix, stream) = (Mix::new(ctx)?, ctx.stream()?);
        let (file, mut target) =
            (ctx.register(std::sync::Arc::new(vec![2_u32]))?, stream.upload(&[1])?);
        // These leave the kernel and both buffers ready for the quickest launch.
        stream.copy(file.view(), &mut target)?;
        mix.run(&stream, &mut target, &stream.upload(&[0])?)?;
        let outcome = stream.launch(&mix.0, LaunchConfig::new(1, 1), (&mut target, file.view(), 1));
        assert_fails!(outcome, Unsupported, "Copy it to a buffer");
        assert_eq!(stream.download(&target)?, [6]);
        Ok(())
    });
}
