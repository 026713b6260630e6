//! The public `Checkpoint`, which saves and restores all the state of a run. `docs/training.md` has its format.

use std::{collections::HashMap, path::Path, str::FromStr};

use super::{Optimizer, Parameters, optimizer};
use crate::{
    backends::Backend,
    base::{
        error::{Result, bail, error},
        numerics::NUMERICS_VERSION,
    },
    io::{self, Notes, quoted},
    observe::{call::named, copies},
    runtime::{Device, capture},
    tensor::{Tensor, random::Generator},
};

/// The metadata that marks a checkpoint, whose value is the version of its format. Later releases must read every earlier one.
const MARK: &str = "lockstride.checkpoint";
const VERSION: u32 = 1;

/// The state of a run: its parameters, its optimisers, and any other tensors. With the generator, that is all that a run needs
/// to go on with the same bits, on any device.
///
/// The file is safetensors, with each parameter under its own name, so other tools can read the weights.
///
/// ```
/// use lockstride::train::{Checkpoint, Optimizer, Parameters, Sgd};
/// use lockstride::{DType, Device, Generator, Tensor};
///
/// let (mut parameters, folder) = (Parameters::new(), tempfile::tempdir()?);
/// let weight = parameters.insert("weight", Tensor::ones(2, DType::F32, &Device::best()?)?)?;
/// let optimizer = Optimizer::sgd(&parameters, Sgd::new(0.5).momentum(0.9))?;
/// let (checkpoint, path) = (Checkpoint::new(&parameters).optimizer(&optimizer), folder.path().join("run.safetensors"));
/// checkpoint.save(&path, &Generator::new(7))?;
///
/// optimizer.step(&weight.sum((), false)?.backward()?)?;
/// assert_eq!(checkpoint.load(&path)?, Generator::new(7));
/// assert_eq!((weight.to_vec::<f32>()?, optimizer.steps()?), (vec![1., 1.], 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a checkpoint does nothing until it is saved or loaded"]
pub struct Checkpoint<'a> {
    tensors: Vec<(String, Tensor)>,
    optimizers: Vec<&'a Optimizer>,
}

impl<'a> Checkpoint<'a> {
    /// A checkpoint of the parameters that the set has now.
    pub fn new(parameters: &Parameters) -> Self {
        let tensors = parameters.iter().map(|(name, parameter)| (name.into(), parameter.value().alias()));
        Self { tensors: tensors.collect(), optimizers: Vec::new() }
    }

    /// Adds an optimiser's moments, its count of steps and its learning rate. Several are told apart by their order.
    pub fn optimizer(mut self, optimizer: &'a Optimizer) -> Self {
        let prefix = format!("optimizer.{}", self.optimizers.len());
        self.tensors.push((format!("{prefix}.progress"), optimizer.progress.alias()));
        for ((name, _), moments) in optimizer.parameters.iter().zip(&optimizer.moments) {
            let named = ["first", "second"].iter().zip(moments);
            self.tensors.extend(named.map(|(which, moment)| (format!("{prefix}.{which}.{name}"), moment.alias())));
        }
        self.optimizers.push(optimizer);
        self
    }

    /// Adds any other tensor that the run changes in place, such as a running mean or the best weights so far.
    pub fn tensor(mut self, name: impl Into<String>, tensor: &Tensor) -> Self {
        self.tensors.push((name.into(), tensor.alias()));
        self
    }

    /// Writes the present state and the generator's. The file is replaced whole or not at all, even if the process is killed.
    ///
    /// # Errors
    /// As for [`save_safetensors`](io::save_safetensors).
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>, generator: &Generator) -> Result<()> {
        let path = path.as_ref();
        named("Checkpoint::save", || {
            let numbers = [
                (MARK, VERSION.into()),
                ("numerics", NUMERICS_VERSION.into()),
                ("seed", generator.seed()),
                ("draws", generator.draws()),
            ];
            let mut notes = Notes::from_iter(numbers.map(|(name, number): (_, u64)| (name.into(), number.to_string())));
            for (at, optimizer) in self.optimizers.iter().enumerate() {
                notes.insert(format!("optimizer.{at}"), optimizer.description.clone());
                notes.insert(format!("optimizer.{at}.learning_rate"), format!("{:?}", optimizer.learning_rate()));
            }
            let tensors = self.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.alias())).collect();
            // On one device, no other thread's step can come between two tensors. Locking one of several could deadlock.
            let save = || io::save_with_notes(path, tensors, &notes);
            match self.tensors.first().map(|(_, first)| first.device()) {
                Some(device) if self.tensors.iter().all(|(_, tensor)| tensor.device() == device) => {
                    device.atomically(save)
                }
                _ => save(),
            }
        })
    }

    /// Overwrites the state with a file's, in place, and returns the generator. Whatever else the file holds is ignored, so a
    /// checkpoint of parameters alone takes the weights of any run.
    ///
    /// The whole file is read and checked in the host's memory before anything is written.
    ///
    /// # Errors
    /// [`Format`](crate::ErrorKind::Format) if the file is damaged or no checkpoint, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if its format is that of a later release.
    /// [`Argument`](crate::ErrorKind::Argument) if it lacks a tensor or has one in another shape or dtype, or if an optimiser had
    /// another formula or other settings.
    #[track_caller]
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Generator> {
        let path = path.as_ref();
        named("Checkpoint::load", || copies::ignore(|| self.restore(path)).map_err(|why| why.at(path.display())))
    }

    fn restore(&self, path: &Path) -> Result<Generator> {
        capture::refuse("a replay would not load the checkpoint again")?;
        let ((generator, rates), found) =
            io::load_with_notes(path, &Device::new(Backend::Cpu)?, |notes| self.read(notes))?;
        let found = HashMap::<_, _>::from_iter(found);
        for (name, tensor) in &self.tensors {
            let describe = |tensor: &Tensor| format!("{} of shape {:?}", tensor.dtype(), tensor.shape());
            match found.get(name).map(describe) {
                None => bail!(Argument, "the checkpoint has no tensor {}", quoted(name)),
                Some(saved) if saved != describe(tensor) => {
                    bail!(Argument, "{} is {saved} in the checkpoint, and {} here", quoted(name), describe(tensor))
                }
                Some(_) => tensor.check_write(tensor.dtype(), tensor.shape()).map_err(|why| why.at(quoted(name)))?,
            }
        }
        self.tensors.iter().try_for_each(|(name, tensor)| tensor.copy_(&found[name]))?;
        self.optimizers.iter().zip(rates).try_for_each(|(optimizer, rate)| optimizer.set_learning_rate(rate))?;
        Ok(generator)
    }

    /// Checks the metadata, and gives the generator and each optimiser's learning rate.
    fn read(&self, notes: &Notes) -> Result<(Generator, Vec<f64>)> {
        if !notes.contains_key(MARK) {
            bail!(
                Format,
                "this is no checkpoint, since its metadata lacks {MARK:?}; `io::load_all` reads plain weights"
            );
        }
        match number::<u32>(notes, MARK)? {
            VERSION => {}
            version => {
                bail!(Unsupported, "the checkpoint has format {version}, and this release reads format {VERSION}")
            }
        }
        let rate = |(at, optimizer): (usize, &&Optimizer)| match notes.get(&format!("optimizer.{at}")) {
            None => bail!(Argument, "the checkpoint has no optimiser {at}"),
            Some(saved) if *saved != optimizer.description => {
                bail!(
                    Argument,
                    "optimiser {at} is {} in the checkpoint, and {:?} here",
                    quoted(saved),
                    optimizer.description
                )
            }
            Some(_) => {
                let rate = number(notes, &format!("optimizer.{at}.learning_rate"))?;
                optimizer::check(&[("learning rate", rate)]).map(|()| rate)
            }
        };
        let generator = Generator::resume(number(notes, "seed")?, number(notes, "draws")?);
        Ok((generator, self.optimizers.iter().enumerate().map(rate).collect::<Result<_>>()?))
    }
}

fn number<T: FromStr>(notes: &Notes, name: &str) -> Result<T> {
    notes
        .get(name)
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| error!(Format, "the metadata has no valid number {name:?}"))
}
