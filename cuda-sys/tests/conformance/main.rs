//! The libraries that the environment gives are found whole, whichever they are.

#[path = "../common/mod.rs"]
mod common;

use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use cuda_sys::{Component, Cublas, Driver, Nvrtc, Report};

#[test]
fn nvrtc_compiles_with_its_own_builtins_and_headers() {
    common::assert_compiles(Nvrtc::get().unwrap());
}

/// Counts the searches that succeed, and holds each one up so that other threads could start theirs.
struct Searches(AtomicUsize);

impl log::Log for Searches {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string().starts_with("found ") {
            self.0.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn flush(&self) {}
}

#[test]
fn racing_threads_share_one_search_and_its_library() {
    // In this process, another test may have loaded the driver.
    const IS_CHILD: &str = "CUDA_SAFE_TEST_CHILD";
    if env::var_os(IS_CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([thread::current().name().unwrap(), "--exact"]).env(IS_CHILD, "1");
        let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    static SEARCHES: Searches = Searches(AtomicUsize::new(0));
    static START: Barrier = Barrier::new(8);
    log::set_logger(&SEARCHES).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    let race = || {
        START.wait();
        Driver::get().unwrap()
    };
    for thread in [(); 8].map(|()| thread::spawn(race)) {
        assert!(std::ptr::eq(thread.join().unwrap(), Driver::get().unwrap()));
    }
    assert_eq!(SEARCHES.0.load(Ordering::Relaxed), 1);
}

#[test]
fn cublas_comes_with_its_lt() {
    let cublas = Cublas::get().unwrap();
    assert!(cublas.api().cublasSgemm_v2.is_present() && cublas.lt().cublasLtMatmul.is_present());
}

#[test]
fn the_report_has_a_device_and_the_libraries_in_use() {
    let report = Report::gather();
    assert!(report.has_usable_gpu(), "{report}");
    assert!(report.devices()[0].total_memory() > 0);
    assert!(report.to_string().contains(report.devices()[0].name()));
    assert_eq!(report.library(Component::Driver).path(), Driver::get().unwrap().path());
    assert_eq!(report.library(Component::Nvrtc).version(), Some(Nvrtc::get().unwrap().version()));
}
