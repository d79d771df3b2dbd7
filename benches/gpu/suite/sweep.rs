//! Reads `sweep.txt`, whose first lines describe its format.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::kernels::Shape;
use super::tensor_gemm::design::{Ampere, Hopper};
use super::tensor_gemm::{Design, check_sizes};
use super::{Result, kernel_files};

pub(crate) const FILE: &str = "sweep.txt";

const MAX_BYTES: usize = 1 << 20;
/// Each takes about a second.
const MAX_ROWS: usize = 10_000;

/// Each design with each shape to time it at, in the file's order.
pub(crate) type Rows = Vec<(Design, Shape)>;

pub(crate) fn read() -> Result<Rows> {
    read_from(&kernel_files::path(FILE)?)
}

pub(crate) fn read_from(path: &Path) -> Result<Rows> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() > MAX_BYTES {
        return Err(format!("{name} is over the limit of {MAX_BYTES} bytes").into());
    }
    if bytes.contains(&0) {
        return Err(format!("{name} has zero bytes, as UTF-16 does. Save it as UTF-8.").into());
    }
    // Only a comment can need more than ASCII, so its encoding does not matter.
    let text = String::from_utf8_lossy(&bytes);
    let mut sweep = Sweep::default();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').split('\n')) {
        sweep.add(line).map_err(|error| format!("{name}, line {number}: {error}"))?;
    }
    Ok(sweep.rows)
}

#[derive(Default)]
struct Sweep {
    /// Those of the last `shapes` line.
    shapes: Vec<Shape>,
    rows: Rows,
}

impl Sweep {
    fn add(&mut self, line: &str) -> Result {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let design = match words.next() {
            None => return Ok(()),
            Some("shapes") => {
                self.shapes = words.map(shape).collect::<Result<_>>()?;
                return Ok(());
            }
            Some("ampere") => with_settings(Design::AMPERE, words)?,
            Some("hopper") => with_settings(Design::HOPPER, words)?,
            Some(word) => {
                return Err(format!("expected shapes, ampere or hopper, not {word:?}").into());
            }
        };
        if self.shapes.is_empty() {
            return Err("a design needs a line such as `shapes 4096x4096x4096` above it".into());
        }
        for &shape in &self.shapes {
            if self.rows.contains(&(design, shape)) {
                return Err(format!("{design} at {shape} is in the sweep already").into());
            }
            if self.rows.len() == MAX_ROWS {
                return Err(format!("the sweep is over the limit of {MAX_ROWS} rows").into());
            }
            self.rows.push((design, shape));
        }
        Ok(())
    }
}

fn shape(word: &str) -> Result<Shape> {
    let sizes: Option<Vec<_>> = word.split('x').map(|size| size.parse().ok()).collect();
    let Some(&[m, n, k]) = sizes.as_deref() else {
        return Err(format!("a shape is MxNxK, such as 128x4096x4096, not {word:?}").into());
    };
    check_sizes([m, n, k])?;
    Ok(Shape { m, n, k })
}

fn with_settings<'a>(mut design: Design, words: impl Iterator<Item = &'a str>) -> Result<Design> {
    let mut names = Vec::new();
    for word in words {
        let Some((name, value)) = word.split_once('=') else {
            return Err(format!("a setting is NAME=VALUE, with no spaces, not {word:?}").into());
        };
        if names.contains(&name) {
            return Err(format!("{name} is set twice").into());
        }
        names.push(name);
        match &mut design {
            Design::Ampere(ampere) => Setting { name, value }.apply_to_ampere(ampere)?,
            Design::Hopper(hopper) => Setting { name, value }.apply_to_hopper(hopper)?,
        }
    }
    Ok(design)
}

/// Other values than those allowed here could hang a kernel, or make it leave its memory.
struct Setting<'a> {
    name: &'a str,
    value: &'a str,
}

impl Setting<'_> {
    fn apply_to_ampere(&self, design: &mut Ampere) -> Result {
        match self.name {
            "tile_m" => design.tile_m = self.one_of(&[64, 128, 256])?,
            "tile_n" => design.tile_n = self.one_of(&[64, 128, 256])?,
            "stages" => design.stages = self.within(2, 16)?,
            "band" => design.band = self.within(1, 1024)?,
            name => {
                return Err(
                    format!("ampere has tile_m, tile_n, stages and band, not {name:?}").into()
                );
            }
        }
        Ok(())
    }

    fn apply_to_hopper(&self, design: &mut Hopper) -> Result {
        match self.name {
            "tile_n" => design.tile_n = self.one_of(&[128, 256])?,
            "stages" => design.stages = self.within(2, 16)?,
            "cluster" => design.cluster = self.one_of(&[1, 2, 4, 8])?,
            "band" => design.band = self.within(1, 1024)?,
            "evict_first" => design.evict_first = self.one_of(&["none", "a", "w", "c"])?,
            "l2_promotion" => design.l2_promotion = self.one_of(&[0, 64, 128, 256])?,
            "programmatic_dependency" => {
                design.programmatic_dependency = self.one_of(&[true, false])?
            }
            "full_grid" => design.full_grid = self.one_of(&[true, false])?,
            name => {
                return Err(format!(
                    "hopper has tile_n, stages, cluster, band, evict_first, l2_promotion, \
                     programmatic_dependency and full_grid, not {name:?}"
                )
                .into());
            }
        }
        Ok(())
    }

    fn one_of<T: Copy + Display>(&self, choices: &[T]) -> Result<T> {
        let spelled = Vec::from_iter(choices.iter().map(T::to_string));
        match spelled.iter().position(|choice| choice == self.value) {
            Some(index) => Ok(choices[index]),
            None => self.refuse(format_args!("one of {}", spelled.join(", "))),
        }
    }

    fn within(&self, least: usize, most: usize) -> Result<usize> {
        match self.value.parse() {
            Ok(number) if (least..=most).contains(&number) => Ok(number),
            _ => self.refuse(format_args!("{least} to {most}")),
        }
    }

    fn refuse<T>(&self, allowed: impl Display) -> Result<T> {
        Err(format!("{} is {allowed}, not {:?}", self.name, self.value).into())
    }
}
