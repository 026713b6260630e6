//! Continues texts with GPT-2. A prompt gets the same logits and tokens on every device, alone or in any batch.
//!
//! ```sh
//! cargo run --release --example generate -- "The meaning of life is"
//! cargo run --release --example generate -- --device wgpu --seed 7 "Once upon a time" "The meaning of life is"
//! ```

mod hub;
mod model;

use std::{collections::HashMap, process::ExitCode};

use clap::Parser;
use lockstride::{DType, Device, io::LoadOptions};

use self::model::{Gpt2, HEAD, shapes};

type Failure = Box<dyn std::error::Error>;

#[derive(Parser)]
struct Args {
    /// The texts to continue, as one batch
    #[arg(required = true)]
    prompts: Vec<String>,
    /// A folder with a GPT-2's `model.safetensors`, or its name on the Hugging Face Hub
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// Such as `cpu`, `cuda` or `wgpu:1`
    #[arg(long, default_value = "best")]
    device: Device,
    /// How many tokens to add
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// Sample with this seed, instead of taking the likeliest token
    #[arg(long)]
    seed: Option<u64>,
}

/// Loads the weights, and checks that they are those of a GPT-2.
fn load(model: &str, device: &Device) -> Result<Gpt2, Failure> {
    let arrays = LoadOptions::new().dtype(DType::F32).load_all(hub::weights(model)?, device)?;
    let weights: HashMap<_, _> =
        arrays.into_iter().map(|(name, array)| (name.replacen("transformer.", "", 1), array)).collect();
    let size = |name: &str, dim| weights.get(name).and_then(|weight| weight.size(dim).ok()).unwrap_or(0);
    let layers = weights.keys().filter(|name| name.ends_with(".ln_1.weight")).count();
    let sizes = [layers, size("wte.weight", 1).next_multiple_of(HEAD), size("wte.weight", 0), size("wpe.weight", 0)];
    match shapes(sizes).into_iter().find(|(name, shape)| weights.get(name).is_none_or(|weight| weight.shape() != shape))
    {
        Some((name, shape)) => Err(format!("{model} is no GPT-2: it has no {name} of shape {shape:?}").into()),
        None => Ok(Gpt2 { weights }),
    }
}

fn run(args: &Args) -> Result<(), Failure> {
    let (model, tokenizer) = (load(&args.model, &args.device)?, tiktoken_rs::r50k_base()?);
    let encode = |text: &String| Vec::from_iter(tokenizer.encode_ordinary(text).into_iter().map(i64::from));
    let (prompts, count) = (Vec::from_iter(args.prompts.iter().map(encode)), usize::from(args.tokens));
    let most = model.weights["wpe.weight"].size(0)?;
    if prompts.iter().any(|prompt| prompt.is_empty() || prompt.len() + count > most) {
        return Err(format!("a prompt must have a token, and with its continuation at most {most}").into());
    }
    let (tokens, logits) = model.generate(&prompts, count, args.seed)?;
    for (row, prompt) in args.prompts.iter().enumerate() {
        let ids = tokens.select(0, row)?.to_dtype(DType::U32)?.to_vec::<u32>()?;
        let text = String::from_utf8_lossy(&tokenizer.decode_bytes(&ids)?).into_owned();
        println!(
            "{:?}\n    tokens {ids:?}\n    logits {:.16}",
            format!("{prompt}{text}"),
            logits.select(0, row)?.digest()?
        );
    }
    Ok(())
}

fn main() -> ExitCode {
    run(&Args::parse()).inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
