//! No driver, the stub, and the real driver with no device, which vouches for our tables.

use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use cuda_sys::driver::{Api, CUresult, error_name};
use cuda_sys::{Component, Cublas, Cudart, Driver, Nvrtc, Report, Version};

use crate::process::{Process, assert_says, copy_into, isolated, toolkit};

const DRIVERS: [(&str, Version); 2] =
    [("575.57.08", Version::new(12, 9)), ("595.45.04", Version::new(13, 2))];

fn stub() -> PathBuf {
    toolkit("stub/targets/x86_64-linux/lib/stubs/libcuda.so")
}

/// Calls `body` with each real driver and its release.
fn with_real_drivers(body: impl Fn(&Driver, &str)) {
    for (release, version) in DRIVERS {
        let folder = toolkit(&format!("libcuda-{version}/cuda-compat"));
        isolated(
            release,
            |process| process.set("LD_LIBRARY_PATH", folder),
            |_| {
                let driver = Driver::get().unwrap();
                assert_eq!(driver.version(), Some(version));
                body(driver, release);
            },
        );
    }
}

#[test]
fn a_named_file_that_is_missing_is_an_error_and_nothing_is_printed() {
    let prepare = |process: &mut Process| {
        for library in ["DRIVER", "NVRTC", "CUBLAS", "CUDART"] {
            process.set(&format!("CUDA_SAFE_{library}"), "/no/such/file.so");
        }
    };
    isolated("", prepare, |_| {
        let parts = ["CUDA_SAFE_DRIVER", "/no/such/file.so does not exist", "libcuda"];
        assert_says(Driver::get().unwrap_err(), &parts);
        assert!(Nvrtc::get().is_err() && Cublas::get().is_err() && Cudart::get().is_err());
        assert!(!Report::gather().has_usable_gpu());
    });
}

#[test]
#[ignore = "needs a machine with no CUDA"]
fn with_no_library_a_probe_answers_quietly_and_the_error_lists_each_place() {
    isolated(
        "",
        |_| {},
        |_| {
            let error = Driver::get().unwrap_err();
            assert_says(&error, &["libcuda", "CUDA_HOME", "LD_LIBRARY_PATH", "/usr/local/cuda*"]);
            for attempt in error.tried() {
                assert_says(&error, &[attempt.place(), attempt.reason()]);
            }
            let report = Report::gather();
            assert!(!report.has_usable_gpu());
            for component in
                [Component::Driver, Component::Nvrtc, Component::Cublas, Component::Cudart]
            {
                let library = report.library(component);
                assert!(library.path().is_none() && library.error().is_some());
                assert_eq!(library.tried().len(), error.tried().len());
            }
        },
    );
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn the_stub_is_passed_over_in_its_folder_and_out_of_it() {
    let prepare = |process: &mut Process| {
        let copy = process.scratch.join("copy");
        copy_into(&copy, &[stub()]);
        let real = toolkit("libcuda-12.9/cuda-compat");
        process.set("CUDA_HOME", toolkit("stub/targets/x86_64-linux"));
        process.set("LD_LIBRARY_PATH", std::env::join_paths([copy, real]).unwrap());
    };
    isolated("", prepare, |_| {
        assert_eq!(Driver::get().unwrap().version(), Some(Version::new(12, 9)));
        assert_says(
            Report::gather(),
            &["stubs/libcuda.so: is a stub", "copy/libcuda.so: is a stub"],
        );
        // Or cuBLAS, which asks for the driver by name, would get the stub.
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("copy/libcuda.so"));
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn the_stub_is_explained_when_it_is_named() {
    isolated(
        "",
        |process| process.set("CUDA_SAFE_DRIVER", stub()),
        |_| {
            let report = Report::gather();
            assert_eq!(
                (
                    report.library(Component::Driver).path(),
                    report.library(Component::Driver).version()
                ),
                (Some(&*stub()), None)
            );
            let parts = ["CUDA_ERROR_STUB_LIBRARY (34)", "stubs/libcuda.so is the toolkit's stub"];
            assert_says(report.library(Component::Driver).error().unwrap(), &parts);
        },
    );
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn choosing_an_nvrtc_leaves_no_driver_in_the_process() {
    let prepare = |process: &mut Process| {
        let folders = ["libcuda-13.2/cuda-compat", "13.0/nvidia/cu13/lib"].map(toolkit);
        process.set("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    };
    isolated("", prepare, |_| {
        assert!(Nvrtc::locate().is_some() && Nvrtc::get().is_ok());
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda.so"));
        // SAFETY: it is NVIDIA's library.
        let driver = unsafe { Driver::open(toolkit("libcuda-12.9/cuda-compat/libcuda.so.1")) };
        assert_eq!(driver.unwrap().version(), Some(Version::new(12, 9)));
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn a_second_driver_beside_one_in_the_process_is_refused() {
    let [theirs, other] =
        ["13.2", "12.9"].map(|it| toolkit(&format!("libcuda-{it}/cuda-compat/libcuda.so.1")));
    isolated(
        "",
        |_| {},
        |_| {
            // SAFETY: both are NVIDIA's libraries.
            unsafe {
                let _theirs = libloading::Library::new(&theirs).unwrap();
                assert_says(
                    Driver::open(&other).unwrap_err(),
                    &["second driver", theirs.to_str().unwrap()],
                );
                assert_eq!(Driver::open(&theirs).unwrap().version(), Some(Version::new(13, 2)));
            }
        },
    );
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn a_driver_with_no_device_is_explained() {
    with_real_drivers(|driver, release| {
        let report = Report::gather();
        assert!(!report.has_usable_gpu());
        let path = driver.path().unwrap().to_str().unwrap();
        assert_says(
            report.library(Component::Driver).error().unwrap(),
            &["NO_DEVICE (100)", path, release],
        );
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn the_install_command_is_for_the_real_drivers_version() {
    with_real_drivers(|driver, _| {
        let pin = format!("=={}.*", driver.version().unwrap());
        assert_says(Nvrtc::get().unwrap_err(), &["pip install", &pin]);
        let report = Report::gather();
        assert_says(report.install_command().unwrap(), &["nvrtc", "cublas", &pin]);
        assert_says(&report, &[&report.install_command().unwrap()]);
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn the_real_driver_dates_each_symbol_as_we_do() {
    with_real_drivers(|driver, _| {
        // SAFETY: it is NVIDIA's library, and is loaded already.
        let library = unsafe { libloading::Library::new(driver.path().unwrap()) }.unwrap();
        // SAFETY: a table of no functions.
        let declared = unsafe { Api::load(|_| null()) };
        let mut confirmed = 0;
        let mut absent = Vec::new();
        for symbol in declared.missing() {
            let name = symbol.name();
            let since = symbol.since().unwrap_or_else(|| panic!("{name} has no date"));
            if Some(since) > driver.version() {
                continue;
            }
            // SAFETY: only the address is read.
            let Ok(exported) = (unsafe { library.get::<*mut c_void>(name) }) else {
                absent.push(name);
                continue;
            };
            let since = (1000 * since.major() + 10 * since.minor()) as i32;
            assert_eq!(address_at(driver, name, since), *exported, "{name} at {since}");
            assert_ne!(address_at(driver, name, since - 10), *exported, "{name} before {since}");
            confirmed += 1;
        }
        assert!(confirmed > 500, "only {confirmed} symbols");
        // NVIDIA's header dates this one to 12.9, but that driver does not export it.
        let is_12_9 = driver.version() == Some(Version::new(12, 9));
        assert_eq!(absent, Vec::from_iter(is_12_9.then_some("cuGreenCtxGetId")));

        let is_due = |since| Some(since) <= driver.version();
        let overdue = driver.api().missing().filter(|symbol| symbol.since().is_some_and(is_due));
        assert_eq!(overdue.map(|symbol| symbol.name()).collect::<Vec<_>>(), absent);
    });
}

/// The function that a program built for CUDA `version` gets for `symbol` less its `_v2`.
fn address_at(driver: &Driver, symbol: &str, version: i32) -> *mut c_void {
    const LEGACY_STREAM: u64 = 1;
    let suffixed = symbol.rsplit_once("_v").filter(|(_, abi)| abi.parse::<u32>().is_ok());
    let name = CString::new(suffixed.map_or(symbol, |(base, _)| base)).unwrap();
    let get = driver.api().cuGetProcAddress_v2.get().unwrap();
    let mut address = null_mut();
    // SAFETY: the pointers are valid, and the last may be null.
    unsafe { get(name.as_ptr(), &mut address, version, LEGACY_STREAM, null_mut()) };
    address
}

#[test]
#[ignore = "needs `cargo xtask toolkits`"]
fn the_real_driver_names_each_error_as_we_do() {
    with_real_drivers(|driver, _| {
        let mut confirmed = 0;
        for code in (0..=1000).map(CUresult) {
            let mut name = null();
            // SAFETY: the pointer is valid.
            unsafe { driver.api().cuGetErrorName.get().unwrap()(code, &mut name) };
            if !name.is_null() {
                // SAFETY: the driver's names are static C strings.
                assert_eq!(error_name(code), unsafe { CStr::from_ptr(name) }.to_str().ok());
                confirmed += 1;
            }
        }
        assert!(confirmed > 90, "only {confirmed} names");
    });
}
