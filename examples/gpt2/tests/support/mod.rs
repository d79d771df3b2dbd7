//! Tiny models with random weights, and folders that hold them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use cuda_safe::bytemuck::cast_slice;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;

/// In order of rank. Their tokens follow the 256 bytes', and `<|endoftext|>` follows them.
const MERGES: [&str; 9] = ["h e", "Ġ t", "Ġt he", "t h", "a a", "aa aa", "Ġ Ġ", "' s", "# #"];

pub(crate) struct Tensor {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<f32>,
}

pub(crate) struct Tiny {
    pub(crate) config: Value,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

impl Tiny {
    /// Its vocabulary is longer than a block of threads, and its heads than a warp.
    pub(crate) fn new() -> Self {
        Self::with(json!({}))
    }

    /// With these entries of `config.json` changed.
    pub(crate) fn with(changes: Value) -> Self {
        let mut config = json!({
            "model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
            "vocab_size": 301, "n_positions": 12, "n_embd": 70, "n_head": 2, "n_layer": 2,
            "n_inner": null, "eos_token_id": null,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut tiny = Self { config, tensors: BTreeMap::new() };

        let width = tiny.size("n_embd");
        let inner = tiny.config["n_inner"].as_u64().map_or(4 * width, |inner| inner as usize);
        tiny.add("wte.weight", &[tiny.size("vocab_size"), width], 0.0, 0.5);
        tiny.add("wpe.weight", &[tiny.size("n_positions"), width], 0.0, 0.5);
        tiny.add_norm("ln_f");
        for layer in 0..tiny.size("n_layer") {
            tiny.add_norm(&format!("h.{layer}.ln_1"));
            tiny.add_norm(&format!("h.{layer}.ln_2"));
            tiny.add_linear(&format!("h.{layer}.attn.c_attn"), width, 3 * width);
            tiny.add_linear(&format!("h.{layer}.attn.c_proj"), width, width);
            tiny.add_linear(&format!("h.{layer}.mlp.c_fc"), width, inner);
            tiny.add_linear(&format!("h.{layer}.mlp.c_proj"), inner, width);
        }
        tiny
    }

    pub(crate) fn size(&self, key: &str) -> usize {
        self.config[key].as_u64().unwrap() as usize
    }

    fn add_norm(&mut self, name: &str) {
        self.add(&format!("{name}.weight"), &[self.size("n_embd")], 1.0, 0.5);
        self.add(&format!("{name}.bias"), &[self.size("n_embd")], 0.0, 0.2);
    }

    /// Large enough that the layers, and not the last token alone, decide the next token.
    fn add_linear(&mut self, name: &str, inputs: usize, outputs: usize) {
        self.add(&format!("{name}.weight"), &[inputs, outputs], 0.0, 3.0 / (inputs as f32).sqrt());
        self.add(&format!("{name}.bias"), &[outputs], 0.0, 0.2);
    }

    fn add(&mut self, name: &str, shape: &[usize], mean: f32, spread: f32) {
        let mut random = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let len = shape.iter().product();
        let values = (0..len).map(|_| mean + spread * (2.0 * random.f32() - 1.0)).collect();
        self.tensors.insert(name.into(), Tensor { dtype: Dtype::F32, shape: shape.into(), values });
    }

    /// Writes a model folder, at a path with a space and an accent.
    pub(crate) fn save(&self) -> TempDir {
        let folder = TempDir::with_prefix("tiny modèle ").unwrap();
        self.save_in(folder.path());
        folder
    }

    pub(crate) fn save_in(&self, folder: &Path) {
        let views = self.tensors.iter().map(|(name, Tensor { dtype, shape, values })| {
            (name, TensorView::new(*dtype, shape.clone(), cast_slice(values)).unwrap())
        });
        // `transformers` asks which framework saved the file.
        let metadata = [("format".into(), "pt".into())].into();
        let weights = safetensors::serialize(views, Some(metadata)).unwrap();
        fs::write(folder.join("model.safetensors"), weights).unwrap();
        fs::write(folder.join("config.json"), format!("{:#}", self.config)).unwrap();
        save_tokenizer(folder);
    }
}

/// The token of each byte is that byte's value.
fn save_tokenizer(folder: &Path) {
    let letter = |byte: u32| match byte {
        0..=32 => 256 + byte,
        127..=160 => 162 + byte,
        173 => 323,
        _ => byte,
    };
    let bytes = (0..256).map(|byte| char::from_u32(letter(byte)).unwrap().to_string());
    let merged = MERGES.map(|pair| pair.replace(' ', ""));
    let vocabulary: BTreeMap<String, u32> =
        bytes.chain(merged).chain(["<|endoftext|>".into()]).zip(0..).collect();
    fs::write(folder.join("vocab.json"), format!("{:#}", json!(vocabulary))).unwrap();
    fs::write(folder.join("merges.txt"), format!("#version: 0.2\n{}\n", MERGES.join("\n")))
        .unwrap();
}

#[track_caller]
pub(crate) fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
