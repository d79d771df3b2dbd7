//! Copies through tensor maps. Where there is no copy engine, the refusal is checked instead.

use cuda_driver::{
    Context, ErrorKind, Kernel, LaunchConfig, Module, Result, TensorLayout, TensorMap,
};

/// Loads the first tile of `from`, which takes 480 bytes, and stores it as the first of `to`.
const COPY_TILE: &str = ".version 8.0\n.target sm_90\n.address_size 64
    .visible .entry copy_tile(.param .align 64 .b8 from[128], .param .align 64 .b8 to[128]) {
        .shared .align 128 .b8 tile[480];
        .shared .align 8 .b64 full;
        .reg .b64 %from, %to;
        .reg .b32 %zero;
        .reg .pred %ended;
        mov.b64 %from, from;
        mov.b64 %to, to;
        cvta.param.u64 %from, %from;
        cvta.param.u64 %to, %to;
        mov.b32 %zero, 0;
        mbarrier.init.shared.b64 [full], 1;
        fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 480;
        cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [%from, {%zero, %zero, %zero}], [full];
    WAIT:
        mbarrier.try_wait.parity.shared.b64 %ended, [full], 0;
        @!%ended bra WAIT;
        cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%to, {%zero, %zero, %zero}], [tile];
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
        ret;
    }";

#[test]
fn a_matrix_loads_and_stores_as_slabs_whose_strides_do_not_descend() -> Result<()> {
    // Five rows of 24 columns, seen as three slabs of eight columns.
    let dense = TensorLayout::new(&[3, 5, 8], &[3, 5, 8]);
    let slabs = dense.clone().strides(&[8, 24, 1]);
    let ctx = Context::new(0)?;
    let (stream, numbers) = (ctx.stream()?, Vec::from_iter(0..120_u32));
    let matrix = stream.upload(&numbers)?;
    if let Err(error) = TensorMap::new(&matrix, &dense) {
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        println!("skipped: {error}");
        return Ok(());
    }
    // SAFETY: it is PTX.
    let module = unsafe { Module::load(&ctx, COPY_TILE.as_bytes()) }?;
    let kernel: Kernel<(TensorMap, TensorMap)> = module.kernel("copy_tile")?;
    let copy = |source, from, to| -> Result<_> {
        let mut target = stream.alloc_zeroed::<u32>(120)?;
        let (from, to) = (TensorMap::new(source, from)?, TensorMap::new(&target, to)?);
        let maps = (from.reading(source)?, to.writing(&mut target)?);
        // SAFETY: both maps have the kernel's tile, and it stores only through the second.
        unsafe { stream.launch_unchecked(&kernel, LaunchConfig::new(1, 1), maps) }?;
        Ok(target)
    };

    let gathered = copy(&matrix, &slabs, &dense)?;
    let expected = (0..120).map(|at| at / 40 * 8 + at / 8 % 5 * 24 + at % 8);
    assert_eq!(stream.download(&gathered)?, Vec::from_iter(expected));
    assert_eq!(stream.download(&copy(&gathered, &dense, &slabs)?)?, numbers);
    Ok(())
}
