//! How candidates are timed, and what is kept on disk.

use std::fs;

use cuda_blas::Result;
use cuda_sim::Config;

use crate::{Job, calls_of, simulate};

#[test]
fn a_tuning_is_measured_through_graphs_and_kept_until_it_is_damaged_or_outdated() {
    simulate(Config::new(), |sim, ctx| {
        let folder = tempfile::tempdir().unwrap();
        // SAFETY: this process runs one test, which has started no thread.
        unsafe {
            std::env::remove_var("CUDA_SAFE_NO_CACHE");
            std::env::set_var("CUDA_SAFE_CACHE_DIR", folder.path().join("caché dir"));
        }
        let stream = ctx.stream()?;
        let mut job = Job::new(&stream)?;
        let measures = |job: &mut Job| -> Result<bool> {
            let (blas, matmul) = job.fused()?;
            let tune = || blas.autotune(&stream, &matmul).map(|it| assert!(it.times().len() > 1));
            let calls = calls_of(sim, tune)?;
            assert_eq!(calls.contains(&"cublasLtMatmul"), calls.contains(&"cuGraphLaunch"));
            job.matmul(&stream)?;
            job.check(&stream).map(|()| calls.contains(&"cuGraphLaunch"))
        };
        assert!(measures(&mut job)? && !measures(&mut job)?);

        let entries = fs::read_dir(folder.path().join("caché dir/cublaslt")).unwrap();
        let path = entries.last().unwrap().unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let cut = &text[..text.len() - 4];
        let is_timing = |line: &&str| line.ends_with(']') && line.starts_with(char::is_numeric);
        let key = &text[..text.find(text.lines().find(is_timing).unwrap()).unwrap()];
        for damaged in [
            cut,
            &format!("{key}\nend\n"),
            &text.replace(", 0]", ", 7]"),
            &text.replace("cuBLAS 1", "cuBLAS 2"),
            "",
        ] {
            fs::write(&path, damaged).unwrap();
            assert!(measures(&mut job)? && !measures(&mut job)?);
        }
        #[cfg(unix)]
        {
            let other = folder.path().join("not the cache's");
            fs::write(&other, "kept").unwrap();
            fs::remove_file(&path).unwrap();
            std::os::unix::fs::symlink(&other, &path).unwrap();
            assert!(measures(&mut job)? && fs::read(&other).unwrap() == b"kept");
            fs::remove_file(&path).unwrap();
            assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
            assert!(measures(&mut job)? && !measures(&mut job)?);
        }
        job.blas.set_workspace_size(2 << 20)?;
        assert!(measures(&mut job)?);
        Ok(())
    });
}
