//! The device and the versions that a record was made with.

use std::path::Path;

use cuda_sys::cublas::libraryPropertyType;
use cuda_sys::{Component, Cublas, Report};

/// Facts such as `device` and `cuBLAS`, in the order in which a record lists them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine(pub Vec<(String, String)>);

impl Machine {
    /// This machine's first device. The error is the doctor's report.
    pub fn current() -> Result<Self, String> {
        let report = Report::gather();
        let Some(device) = report.devices().first() else {
            return Err(format!("a record needs a GPU, and this machine has none.\n\n{report}"));
        };
        let facts = [
            ("device", Some(device.name().to_owned())),
            ("compute capability", Some(device.compute_capability().to_string())),
            ("memory", Some(device.total_memory().to_string())),
            ("driver", report.library(Component::Driver).path().and_then(driver_release)),
            (
                "CUDA",
                report.library(Component::Driver).version().map(|version| version.to_string()),
            ),
            (
                "NVRTC",
                report.library(Component::Nvrtc).version().map(|version| version.to_string()),
            ),
            ("cuBLAS", cublas_release()),
        ];
        let known = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        Ok(Self(known.collect()))
    }

    /// The fact of this name, if it is known.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Fails if the device is the simulator's, whose answers prove nothing.
    pub fn refuse_simulator(&self) -> Result<(), &'static str> {
        match self.get("device") {
            Some(name) if !name.to_lowercase().contains("simulator") => Ok(()),
            _ => Err("a record needs a GPU, and this driver is the simulator"),
        }
    }

    /// Such as `nvidia-h100-pcie-driver-550.54.15.txt`.
    pub fn file_name(&self) -> String {
        let driver = self.get("driver").or(self.get("CUDA")).unwrap_or("unknown");
        let name = format!("{} driver {driver}.txt", self.get("device").unwrap_or("unknown"));
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.');
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-").to_lowercase()
    }
}

/// No call tells the release, but on Linux it ends the name of the library's file.
fn driver_release(library: &Path) -> Option<String> {
    let file = library.canonicalize().ok()?;
    let release = file.file_name()?.to_str()?.strip_prefix("libcuda.so.")?;
    (release.split('.').next()?.len() >= 3).then(|| release.to_owned())
}

/// With the patch level, on which some of its defects depend.
fn cublas_release() -> Option<String> {
    let (cublas, mut patch) = (Cublas::get().ok()?, 0);
    // SAFETY: the output is valid.
    unsafe {
        cublas.api().cublasGetProperty.get().ok()?(libraryPropertyType::PATCH_LEVEL, &mut patch)
    };
    Some(format!("{}.{patch}", cublas.version()))
}
