//! The toolkits 10.2 to 11.1, and cuBLAS 11 to 13.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use cuda_sys::{Component, Cublas, Cudart, Nvrtc, Report, Version};

use crate::common::assert_compiles;
use crate::process::{Process, assert_says, copy_into, isolated, toolkit};

fn home(name: &str) -> impl FnOnce(&mut Process) {
    move |process| process.set("CUDA_HOME", toolkit(name))
}

fn in_cublas_11(file: &str) -> PathBuf {
    toolkit(&format!("cublas-11/nvidia/cublas/lib/{file}"))
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn toolkit_11_1_compiles_with_its_builtins_preloaded() {
    isolated("", home("11.1"), |_| {
        let nvrtc = Nvrtc::get().unwrap();
        assert_compiles(nvrtc);
        assert!(nvrtc.api().nvrtcGetCUBIN.is_present());
        assert_says(nvrtc.api().nvrtcGetSupportedArchs.get().unwrap_err(), &["CUDA 11.2"]);
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn older_toolkits_name_a_remedy_that_works() {
    for (name, other) in [("10.2", "11.0/lib"), ("11.0", "10.2/lib")] {
        let folder = toolkit(name).join("lib");
        let remedy = format!("with {} first in LD_LIBRARY_PATH", folder.display());
        let fails = |_: &_| assert_says(Nvrtc::get().unwrap_err(), &["builtins.so", &remedy]);
        let with_loader_path = |folder: PathBuf| {
            move |process: &mut Process| {
                home(name)(process);
                process.set("LD_LIBRARY_PATH", folder);
            }
        };
        isolated(&format!("{name} alone"), home(name), fails);
        isolated(&format!("{name} with other builtins"), with_loader_path(toolkit(other)), fails);
        isolated(&format!("{name} cured"), with_loader_path(folder), |_| {
            assert_compiles(Nvrtc::get().unwrap());
        });
    }
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn an_old_runtime_image_is_told_to_add_the_link_that_it_lacks() {
    let prepare = |process: &mut Process| {
        let files = ["libnvrtc.so.11.0", "libnvrtc-builtins.so.11.0"];
        copy_into(process.scratch, &files.map(|file| toolkit("11.0/lib").join(file)));
        process.set("LD_LIBRARY_PATH", process.scratch);
    };
    isolated("", prepare, |folder| {
        let link = folder.join("libnvrtc-builtins.so");
        assert_says(Nvrtc::get().unwrap_err(), &[&format!("Link {} to", link.display())]);
        symlink("libnvrtc-builtins.so.11.0", link).unwrap();
        assert_compiles(Nvrtc::get().unwrap());
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn an_old_runtime_has_its_true_version_with_no_driver() {
    for name in ["10.2", "11.0", "11.1"] {
        isolated(name, home(name), |_| {
            assert_eq!(Cudart::get().unwrap().version().unwrap().to_string(), name);
        });
    }
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn a_cublas_with_no_set_workspace_loads_and_says_so() {
    isolated("", home("10.2"), |_| {
        let missing = Cublas::get().unwrap().api().cublasSetWorkspace_v2.get().unwrap_err();
        assert_says(missing, &["cublasSetWorkspace_v2", "11.0"]);
        let report = Report::gather();
        assert_eq!(report.library(Component::Cublas).version(), Some(Version::new(10, 2)));
        assert!(report.library(Component::Cublas).error().is_none());
        assert!(!Cublas::get().unwrap().api().cublasSetWorkspace_v2.is_present());
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn each_cublas_loads_with_its_own_lt_and_no_driver() {
    for (name, version) in [
        ("11.0", Version::new(11, 2)),
        ("11.1", Version::new(11, 3)),
        ("cublas-11/nvidia/cublas", Version::new(11, 11)),
        ("cublas-12/nvidia/cublas", Version::new(12, 9)),
        ("cublas-13/nvidia/cu13", Version::new(13, 1)),
    ] {
        isolated(name, home(name), |_| {
            let report = Report::gather();
            assert_eq!(report.library(Component::Cublas).version(), Some(version));
            assert!(Cublas::get().unwrap().lt_path().unwrap().starts_with(toolkit(name)));
            assert!(Cublas::get().unwrap().api().cublasSetWorkspace_v2.is_present());
            let cublas = Cublas::get().unwrap();
            assert!(cublas.lt().cublasLtMatmul.is_present());
            assert_eq!(cublas.api().cublasSgemm_v2_64.is_present(), version.major() >= 12);
        });
    }
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn another_lt_on_the_loader_path_is_not_mixed_in() {
    let prepare = |process: &mut Process| {
        home("11.0")(process);
        process.set("LD_LIBRARY_PATH", in_cublas_11(""));
    };
    isolated("", prepare, |_| {
        // A mixed pair would report the version of the Lt, 11.11.
        assert_eq!(Cublas::get().unwrap().version(), Version::new(11, 2));
        assert!(Cublas::get().unwrap().lt_path().unwrap().starts_with(toolkit("11.0")));
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn another_lt_in_the_process_makes_cublas_refuse_to_load() {
    let cublas = toolkit("11.1/lib/libcublas.so.11");
    isolated(
        "",
        |process| process.set("CUDA_SAFE_CUBLAS", cublas),
        |_| {
            let lt = toolkit("11.0/lib/libcublasLt.so.11");
            // SAFETY: it is NVIDIA's library.
            let _theirs = unsafe { libloading::Library::new(&lt) }.unwrap();
            assert_says(
                Cublas::get().unwrap_err(),
                &["11.1/lib/libcublas.so.11", lt.to_str().unwrap()],
            );
        },
    );
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn a_cublas_that_is_already_in_the_process_is_shared_with_its_lt() {
    isolated("", home("11.0"), |_| {
        // SAFETY: it is NVIDIA's library.
        let _theirs = unsafe { libloading::Library::new(in_cublas_11("libcublas.so.11")) }.unwrap();
        assert_eq!(Cublas::get().unwrap().version(), Version::new(11, 11));
        assert!(Cublas::get().unwrap().lt_path().unwrap().starts_with(toolkit("cublas-11")));
    });
}

#[test]
#[ignore = "needs `cargo xtask toolkits --large`"]
fn cusolver_gets_the_siblings_of_its_own_install_and_shares_its_cublas() {
    let prepare = |process: &mut Process| {
        crate::nvrtc::activate_venv(process, "cusolver-12");
        std::fs::write(process.scratch.join("libnvJitLink.so.12"), "fails to load").unwrap();
        process.set("LD_LIBRARY_PATH", process.scratch);
    };
    isolated("", prepare, |_| {
        let cusolver = cuda_sys::Component::Cusolver.load().unwrap();
        assert_eq!(cusolver.version(), Some(Version::new(11, 6)));
        let cublas = cuda_sys::Component::Cublas.load().unwrap();
        assert_eq!(cublas.version(), Some(Version::new(12, 4)));
        assert_says(cublas.found_through().unwrap(), &["already in the process"]);
    });
}
