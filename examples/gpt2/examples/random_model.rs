//! Writes a model folder with random weights, for timing GPT-2 on a machine with no network.

#[allow(dead_code, reason = "the rest is for the tests")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::json;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    // Neither has an end-of-text token, so a run always makes as many tokens as it is asked for.
    let (folder, sizes) = match &arguments[..] {
        [flag, folder] if flag == "--tiny" => (Path::new(folder), json!({"n_positions": 32})),
        [folder] if !folder.as_encoded_bytes().starts_with(b"-") => (
            Path::new(folder),
            json!({
                "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_head": 12, "n_layer": 12,
            }),
        ),
        _ => bail!("usage: random_model [--tiny] NEW_FOLDER"),
    };
    // A folder that exists may hold a real model, which this would overwrite.
    std::fs::create_dir(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    support::Tiny::with(sizes).save_in(folder);
    Ok(())
}
