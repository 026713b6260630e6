//! Finds a model's weights: in a folder, or on the Hugging Face Hub, from which they are downloaded once.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use ureq::tls::{RootCerts, TlsConfig};

use crate::Failure;

const FILE: &str = "model.safetensors";

pub fn weights(model: &str) -> Result<PathBuf, Failure> {
    if Path::new(model).is_dir() || model.starts_with(['/', '.']) {
        return Ok(Path::new(model).join(FILE));
    }
    let folder = env::home_dir().ok_or("there is no home folder to download to")?.join(".cache/lockstride/models");
    let path = folder.join(format!("{}.safetensors", model.replace(['/', '\\'], "--")));
    if !path.exists() {
        let url = format!("https://huggingface.co/{model}/resolve/main/{FILE}");
        eprintln!("downloading {url} to {}", path.display());
        #[expect(deprecated, reason = "ring builds far sooner than the provider that has post-quantum key exchange")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let agent = ureq::Agent::config_builder().tls_config(tls.build()).build().new_agent();
        let response =
            agent.get(&url).call().map_err(|why| format!("{model} is no folder, and downloading it failed: {why}"))?;
        // The file gets its name only once it is whole.
        let mut file = fs::create_dir_all(&folder).and_then(|()| tempfile::NamedTempFile::new_in(&folder))?;
        io::copy(&mut response.into_body().into_reader(), &mut file)?;
        file.persist(&path)?;
    }
    Ok(path)
}
