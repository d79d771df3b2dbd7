//! Measures the host cost of cuda-safe beside raw driver calls and cudarc.

mod build_time;
mod contenders;
mod gpu;
mod host;
mod null_driver;
mod report;
mod timing;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "\
usage: cargo xtask peers [--json FILE] [--build-time] [--gpu]

  --json FILE   also write the nanoseconds of each operation to FILE
  --build-time  also time a clean debug build of each library (about four minutes)
  --gpu         time launches and graph replays on the real driver, not the do-nothing one";

#[derive(Default)]
struct Options {
    json: Option<PathBuf>,
    build_time: bool,
    gpu: bool,
    help: bool,
}

impl Options {
    fn parse() -> Result<Self> {
        let mut options = Self::default();
        let mut args = env::args_os().skip(1);
        while let Some(arg) = args.next() {
            match arg.to_str() {
                Some("--json") => {
                    options.json = Some(args.next().context("--json needs a file name")?.into());
                }
                Some("--build-time") => options.build_time = true,
                Some("--gpu") => options.gpu = true,
                Some("--help" | "-h") => options.help = true,
                _ => bail!("unknown argument {arg:?}\n\n{USAGE}"),
            }
        }
        Ok(options)
    }
}

fn main() -> Result<()> {
    let options = Options::parse()?;
    if options.help {
        println!("{USAGE}");
        return Ok(());
    }
    let (rows, failures) = if options.gpu { gpu::measure()? } else { (host::measure()?, 0) };
    if let Some(path) = &options.json {
        fs::write(path, report::json(&rows))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.build_time {
        build_time::measure()?;
    }
    ensure!(failures == 0, "{failures} operations failed");
    Ok(())
}
