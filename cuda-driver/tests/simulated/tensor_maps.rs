//! Tensor maps need a certain device and driver, so these tests choose their machine.

use cuda_driver::{
    ArgList, Context, Dynamic, Kernel, LaunchConfig, Module, Result, TensorLayout, TensorMap,
};
use cuda_sim::{Config, Profile};

use crate::support::{Mix, assert_fails, graph_of};
use crate::{calls_of, names, simulate};

fn hopper() -> Config {
    Config::new().profile(Profile::Cuda13).compute_capability(9, 0)
}

fn plain() -> TensorLayout {
    TensorLayout::new(&[8, 32], &[4, 8])
}

fn idle_module(ctx: &Context) -> Result<Module> {
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry idle(.param .align 64 .b8 map[128]) { ret; }";
    // SAFETY: it is PTX.
    unsafe { Module::load(ctx, ptx.as_bytes()) }
}

#[test]
fn each_broken_rule_is_named_before_the_driver_is_called() {
    simulate(hopper(), |sim, ctx| {
        let data = ctx.stream()?.alloc_zeroed::<f32>(256)?;
        let new = TensorLayout::new;
        sim.start_log();
        for (layout, words) in [
            (new(&[], &[]), "0 dimensions, not 1 to 5"),
            (new(&[4; 6], &[4; 6]), "6 dimensions"),
            (new(&[8, 32], &[8]), "and the tile 1"),
            (plain().strides(&[32]), "and the strides 1"),
            (plain().steps(&[1; 3]), "and the steps 3"),
            (new(&[0, 32], &[4, 8]), "dimension 0 has a size of 0"),
            (new(&[(1 << 31) + 1], &[4]), "a size of 2147483649"),
            (new(&[8, 32], &[257, 8]), "a tile of 257"),
            (new(&[8, 32], &[4, 0]), "a tile of 0"),
            (new(&[8, 32], &[4, 6]), "row takes 24 bytes"),
            (new(&[8, 30], &[4, 8]), "stride of 120 bytes, which is no multiple of 16"),
            (plain().strides(&[1 << 38, 1]), "not below 2^40"),
            (plain().strides(&[usize::MAX - 3, 1]), "not below 2^40"),
            (plain().strides(&[64, 2]), "contiguous"),
            (plain().steps(&[1, 2]), "a step of 1"),
            (plain().steps(&[9, 1]), "a step of 9"),
            (plain().swizzle(16), "not 16"),
            (new(&[8, 32], &[4, 16]).swizzle(32), "the swizzle spans 32"),
            (plain().l2_promotion(32), "not 32"),
            (new(&[9, 32], &[4, 8]), "reaches 1152 bytes, and the view has 1024"),
            (plain().strides(&[36, 1]), "reaches 1136 bytes"),
            (new(&[1 << 31, 1 << 31], &[4, 8]), "the view has 1024"),
        ] {
            assert_fails!(TensorMap::new(&data, &layout), InvalidArgument, words);
        }
        let row = new(&[5], &[4]);
        assert_fails!(TensorMap::new(data.slice(1..)?, &row), InvalidArgument, "aligned to 16");
        assert_fails!(TensorMap::new(data.slice(..5)?, &row), InvalidArgument, "reaches 32");
        let (integers, wide) = (data.view().cast::<u32>()?, data.view().cast::<u128>()?);
        assert_fails!(
            TensorMap::new(integers, &plain().nan_fill(true)),
            InvalidArgument,
            "not u32"
        );
        assert_fails!(TensorMap::new(wide, &row), InvalidArgument, "u128 takes 16");
        assert!(!names(&sim.take_log()).contains(&"cuTensorMapEncodeTiled"));
        Ok(())
    });
}

#[test]
fn the_driver_accepts_the_edge_of_each_rule() {
    simulate(hopper(), |_, ctx| {
        let data = ctx.stream()?.alloc_zeroed::<half::bf16>(256)?;
        let new = TensorLayout::new;
        for layout in [
            new(&[256], &[256]).nan_fill(true),
            new(&[2, 2, 2, 4, 8], &[1, 1, 1, 256, 8]).steps(&[1, 1, 1, 8, 1]),
            new(&[8, 25], &[8, 16]).strides(&[32, 1]).swizzle(32).l2_promotion(64),
            new(&[8, 32], &[8, 32]).swizzle(64).l2_promotion(128),
            new(&[1, 8], &[8, 64]).strides(&[(1 << 39) - 8, 1]).swizzle(128).l2_promotion(256),
        ] {
            TensorMap::new(&data, &layout)?;
        }
        Ok(())
    });
}

#[test]
fn strides_may_be_in_any_order_and_the_view_must_hold_exactly_what_they_reach() {
    simulate(hopper(), |_, ctx| {
        let data = ctx.stream()?.alloc_zeroed::<half::bf16>(128 * 256)?;
        for (shape, strides, reach) in [
            // A matrix as slabs of 64 columns.
            ([4, 128, 64], [64, 256, 1], 128 * 256),
            // Two slabs of three padded rows. The padding after the last row is not reached.
            ([2, 3, 8], [8, 40, 1], 2 * 40 + 16),
            // Windows that overlap, and a matrix that repeats.
            ([1, 5, 32], [0, 8, 1], 4 * 8 + 32),
            ([9, 2, 16], [0, 16, 1], 32),
        ] {
            let layout = TensorLayout::new(&shape, &[1, 2, 8]).strides(&strides);
            let (map, short) = (TensorMap::new(data.slice(..reach)?, &layout)?, ..reach - 1);
            let bytes = format!("{} bytes", 2 * reach);
            assert_fails!(TensorMap::new(data.slice(short)?, &layout), InvalidArgument, &bytes);
            assert_fails!(map.reading(data.slice(short)?), InvalidArgument, &bytes);
        }
        Ok(())
    });
}

#[test]
fn a_map_binds_only_to_a_view_that_holds_its_tensor() {
    simulate(hopper().devices(2), |_, ctx| {
        let stream = ctx.stream()?;
        let (mut data, other) =
            (stream.alloc_zeroed::<u32>(300)?, stream.alloc_zeroed::<u32>(300)?);
        let map = TensorMap::new(&data, &plain())?;
        assert!(map.writing(data.slice_mut(..256)?).is_ok());
        for view in [other.view(), data.slice(4..)?, data.slice(..255)?] {
            assert_fails!(map.reading(view), InvalidArgument, "describes 1024 bytes");
        }
        let elsewhere = Context::new(1)?.stream()?.alloc_zeroed::<u32>(256)?;
        assert_fails!(map.reading(&elsewhere), WrongContext);
        Ok(())
    });
}

#[test]
fn a_launch_orders_the_buffer_as_a_read_or_a_write_and_encodes_nothing() {
    simulate(hopper(), |sim, ctx| {
        let (module, one) = (idle_module(ctx)?, LaunchConfig::new(1, 1));
        let typed: Kernel<(TensorMap,)> = module.kernel("idle")?;
        let dynamic: Kernel<Dynamic> = module.kernel("idle")?;
        let (first, second) = (ctx.stream()?, ctx.stream()?);
        for (writes, is_dynamic) in [(false, false), (true, false), (false, true), (true, true)] {
            let mut data = first.alloc_zeroed::<u32>(256)?;
            let mut target = first.alloc_zeroed::<u32>(256)?;
            let map = TensorMap::new(&data, &plain())?;
            second.copy(&data, &mut target)?;
            let calls = calls_of(sim, || {
                let bound = if writes { map.writing(&mut data)? } else { map.reading(&data)? };
                // SAFETY: the kernel does nothing.
                unsafe {
                    match is_dynamic {
                        true => first.launch_unchecked(&dynamic, one, &*ArgList::new().push(bound)),
                        false => first.launch_unchecked(&typed, one, (bound,)),
                    }
                }
            })?;
            assert_eq!(names(&calls).contains(&"cuStreamWaitEvent"), writes, "{calls:?}");
            assert!(!names(&calls).contains(&"cuTensorMapEncodeTiled"));
        }
        Ok(())
    });
}

#[test]
fn a_graph_keeps_the_buffer_of_a_map_and_orders_its_replays() {
    simulate(hopper(), |sim, ctx| {
        let kernel: Kernel<(TensorMap,)> = idle_module(ctx)?.kernel("idle")?;
        let (first, second) = (ctx.stream()?, ctx.stream()?);
        let (mut data, mut target) = (first.alloc_zeroed::<u32>(256)?, first.alloc_zeroed(256)?);
        let map = TensorMap::new(&data, &plain())?;
        // SAFETY: the kernel does nothing.
        let graph = graph_of(ctx, |on| unsafe {
            on.launch_unchecked(&kernel, LaunchConfig::new(1, 1), (map.writing(&mut data)?,))
        })?;
        second.copy(&data, &mut target)?;
        assert!(names(&calls_of(sim, || first.replay(&graph))?).contains(&"cuStreamWaitEvent"));

        drop(data);
        let next = first.alloc_zeroed::<u32>(256)?;
        assert_fails!(map.reading(&next), InvalidArgument, "make a map for this one");
        first.replay(&graph)
    });
}

#[test]
fn a_map_made_in_a_capture_serves_the_next_temporary_in_that_place() {
    simulate(hopper(), |_, ctx| {
        let kernel: Kernel<(TensorMap,)> = idle_module(ctx)?.kernel("idle")?;
        let (stream, pool) = (ctx.stream()?, ctx.graph_pool());
        let (graph, map) = stream.capture(&pool, || -> Result<_> {
            let map = TensorMap::new(&stream.alloc_zeroed::<u32>(256)?, &plain())?;
            let mut next = stream.alloc_zeroed::<u32>(256)?;
            // SAFETY: the kernel does nothing.
            unsafe {
                stream.launch_unchecked(
                    &kernel,
                    LaunchConfig::new(1, 1),
                    (map.writing(&mut next)?,),
                )
            }?;
            Ok(map)
        })?;
        let outside = stream.alloc_zeroed::<u32>(256)?;
        assert_fails!(map.reading(&outside), InvalidArgument, "make a map for this one");
        stream.replay(&graph)
    });
}

#[test]
fn an_old_device_or_driver_is_unsupported_by_name() {
    for (config, cause) in [
        (hopper().compute_capability(8, 9), "compute capability 9.0"),
        (hopper().profile(Profile::Cuda11_8), "cuTensorMapEncodeTiled"),
    ] {
        simulate(config, |_, ctx| {
            let data = ctx.stream()?.alloc_zeroed::<f32>(256)?;
            assert_fails!(TensorMap::new(&data, &plain()), Unsupported, cause);
            Ok(())
        });
    }
}

#[test]
fn a_carveout_is_a_percentage_or_the_default() {
    simulate(Config::new(), |sim, ctx| {
        let Mix(kernel) = Mix::new(ctx)?;
        for percent in [Some(0), Some(100), None] {
            let calls = calls_of(sim, || kernel.set_shared_memory_carveout(percent))?;
            assert!(names(&calls).contains(&"cuFuncSetAttribute"));
        }
        assert_fails!(kernel.set_shared_memory_carveout(Some(101)), InvalidArgument, "not 101");
        Ok(())
    });
}

#[test]
fn resident_clusters_leave_out_the_multiprocessors_that_make_no_whole_cluster() {
    // With this much shared memory, a multiprocessor holds one block.
    let of = |size: u32| LaunchConfig::new(size, 128).cluster(size).shared_memory(200 << 10);
    simulate(hopper(), |_, ctx| {
        let Mix(kernel) = Mix::new(ctx)?;
        for (size, clusters) in [(1, 132), (2, 66), (4, 29)] {
            assert_eq!(kernel.resident_clusters(of(size))?, clusters);
        }
        assert_eq!(kernel.resident_clusters(of(2).shared_memory(100 << 10))?, 132);
        assert_fails!(kernel.resident_clusters(of(2).cluster(0)), InvalidArgument, "do not divide");
        for config in [of(9), LaunchConfig::new(2, 128)] {
            let error = kernel.resident_clusters(config).unwrap_err().to_string();
            assert!(error.contains("INVALID_CLUSTER_SIZE"), "{error}");
        }
        Ok(())
    });
    simulate(hopper().compute_capability(8, 0), |_, ctx| {
        assert_fails!(Mix::new(ctx)?.0.resident_clusters(of(2)), Unsupported, "clusters");
        Ok(())
    });
}
