//! The `CUDA_SIM_` environment variables, which choose the GPU and the driver to simulate.

use std::{path::PathBuf, str::FromStr};

use crate::fault::{Result, fault};

#[derive(Clone, Debug)]
pub struct Settings {
    /// `CUDA_SIM_SEED` decides the order in which blocks and threads run.
    pub seed: u64,
    /// `CUDA_SIM_MEMORY`, in bytes. Only pages that are touched take host memory.
    pub memory: u64,
    /// `CUDA_SIM_ARCH`: the compute capability, such as 89.
    pub architecture: u32,
    /// `CUDA_SIM_DRIVER`: the driver's CUDA version, such as 12090.
    pub driver: u32,
    /// `CUDA_SIM_POOLS`: whether stream-ordered allocation is supported.
    pub pools: bool,
    /// `CUDA_SIM_TRAFFIC`: a file that gets a line for each launch, with its threads, instructions, memory
    /// sectors and bank conflicts.
    pub traffic: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { seed: 0, memory: 24 << 30, architecture: 89, driver: 13000, pools: true, traffic: None }
    }
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        fn read<T: FromStr>(name: &str, default: T) -> Result<T> {
            let Ok(text) = std::env::var(name) else { return Ok(default) };
            text.parse().map_err(|_| fault!(InvalidValue, "{name}={text} is not a {}", std::any::type_name::<T>()))
        }
        let default = Self::default();
        Ok(Self {
            seed: read("CUDA_SIM_SEED", default.seed)?,
            memory: read("CUDA_SIM_MEMORY", default.memory)?,
            architecture: read("CUDA_SIM_ARCH", default.architecture)?,
            driver: read("CUDA_SIM_DRIVER", default.driver)?,
            pools: read("CUDA_SIM_POOLS", default.pools)?,
            traffic: std::env::var_os("CUDA_SIM_TRAFFIC").map(PathBuf::from),
        })
    }
}
