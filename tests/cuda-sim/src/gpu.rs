//! The state of the simulated device, on which the driver's entry points act. Handles are small numbers, and none is 0.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    ffi::c_void,
    fs::File,
    io::Write,
    sync::Arc,
    time::Instant,
};

use crate::{
    Settings,
    exec::{self, Traffic},
    fault::{Fault, Result, Status, bail, fault},
    graph::Graph,
    memory::{Clock, Memory},
    ptx::{self, Image, Kernel, Module},
};

pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
const MAX_SHARED: u64 = 48 << 10;

/// The most commands in a stream. A real queue is finite too, so a caller that never waits is made to wait.
const MAX_QUEUED: usize = 1024;

/// Whether a compute capability is that of a Tegra part, which is integrated and shares no machine code with other GPUs.
pub(crate) fn is_tegra(architecture: u32) -> bool {
    matches!(architecture, 53 | 62 | 72 | 87 | 88 | 101 | 110)
}

#[derive(Clone)]
pub struct Launch {
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub params: Vec<u8>,
}

/// Work on a stream. None of it happens, and no host memory is touched, until something waits.
pub enum Command {
    Launch(Launch),
    ToDevice { dst: u64, src: *const [u8] },
    ToHost { dst: *mut [u8], src: u64 },
    Within { dst: u64, src: u64, bytes: usize },
    Free(u64),
    Record(usize),
    Wait(usize),
    Host(unsafe extern "C" fn(*mut c_void), *mut c_void),
}

// SAFETY: whoever queues a copy or a function vouches for its host memory, on any thread, until it has run.
unsafe impl Send for Command {}

pub struct Gpu {
    pub settings: Settings,
    memory: Memory,
    /// The allocations that have not been asked to be freed, and their total size.
    live: HashSet<u64>,
    used: u64,
    modules: HashMap<usize, Module>,
    /// Each function, with its module.
    functions: HashMap<usize, (usize, Arc<Kernel>)>,
    /// The first three are CUDA's default streams: the null, the legacy and the per-thread one.
    streams: Vec<VecDeque<Command>>,
    /// When the stream passed each event, by the host's clock, which times the interpreter and no GPU.
    events: HashMap<usize, Option<Instant>>,
    /// Graphs that are being built, and executable ones with the graph that each was made from.
    graphs: HashMap<usize, Graph>,
    executables: HashMap<usize, (usize, Graph)>,
    /// The last handle that was given to a module, a function, an event or a graph.
    last_handle: usize,
    clock: Clock,
    random: fastrand::Rng,
    sticky: Option<Fault>,
}

impl Gpu {
    pub fn new(settings: Settings) -> Self {
        Self {
            random: fastrand::Rng::with_seed(settings.seed),
            settings,
            memory: Memory::global(),
            live: HashSet::new(),
            used: 0,
            modules: HashMap::new(),
            functions: HashMap::new(),
            streams: vec![VecDeque::new(), VecDeque::new(), VecDeque::new()],
            events: HashMap::new(),
            graphs: HashMap::new(),
            executables: HashMap::new(),
            last_handle: 0,
            clock: Clock::default(),
            sticky: None,
        }
    }

    /// Makes a call, unless an earlier one faulted. On hardware only a kernel's fault is sticky. Here
    /// every misuse is, so that one in a destructor cannot pass unseen. Running out of memory is not.
    pub fn call<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(fault) = &self.sticky {
            return Err(fault.clone());
        }
        let result = call(self);
        self.sticky = result.as_ref().err().filter(|fault| fault.status != Status::OutOfMemory).cloned();
        result
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<u64> {
        if bytes == 0 {
            bail!(InvalidValue, "an allocation of 0 bytes");
        }
        if bytes > self.settings.memory - self.used {
            bail!(OutOfMemory, "{bytes} bytes were asked for, and {} are free", self.settings.memory - self.used);
        }
        let address = self.memory.allocate(bytes);
        self.used += bytes;
        self.live.insert(address);
        Ok(address)
    }

    /// Frees at once, without waiting for queued work, since CUDA's documentation does not promise to wait.
    pub fn free(&mut self, address: u64) -> Result<()> {
        self.retire(address)?;
        self.memory.free(address)
    }

    fn retire(&mut self, address: u64) -> Result<()> {
        let bytes = self.memory.size_of(address)?;
        if !self.live.remove(&address) {
            bail!(InvalidValue, "use after free: {address:#x} is freed twice");
        }
        self.used -= bytes;
        Ok(())
    }

    /// # Safety
    /// `image` points to a whole cubin, or to PTX that ends in NUL.
    pub unsafe fn load_module(&mut self, image: *const u8) -> Result<usize> {
        // SAFETY: the caller's promise.
        let image = unsafe { Image::read(image) }?;
        let module = ptx::parse(&image.ptx)?;
        let Settings { architecture, driver, .. } = self.settings;
        let is_family = module.target / 10 == architecture / 10 && !is_tegra(module.target) && !is_tegra(architecture);
        if module.target > architecture || (image.is_cubin && module.target != architecture && !is_family) {
            bail!(NoBinaryForGpu, "code for sm_{} cannot run on sm_{architecture}", module.target);
        }
        // CUDA 12 has PTX 8, and CUDA 13 has PTX 9. Their minor versions go nearly in step.
        let (major, minor) = (module.version.0 + 4, module.version.1);
        if major > driver / 1000 || (!image.is_cubin && major * 1000 + minor * 10 > driver) {
            bail!(UnsupportedPtxVersion, "code from CUDA {major}.{minor} is too new for driver {driver}");
        }
        self.last_handle += 1;
        self.modules.insert(self.last_handle, module);
        Ok(self.last_handle)
    }

    /// Unloads at once, so that a launch of one of its functions that is still queued fails.
    pub fn unload_module(&mut self, module: usize) -> Result<()> {
        self.functions.retain(|_, (own, _)| *own != module);
        self.modules.remove(&module).map(drop).ok_or_else(|| fault!(InvalidHandle, "no such module"))
    }

    pub fn function(&mut self, module: usize, name: &str) -> Result<usize> {
        let kernels = &self.modules.get(&module).ok_or_else(|| fault!(InvalidHandle, "no such module"))?.kernels;
        let kernel = kernels.iter().find(|kernel| kernel.name == name);
        let kernel = Arc::clone(kernel.ok_or_else(|| fault!(NotFound, "the module has no kernel {name}"))?);
        self.last_handle += 1;
        self.functions.insert(self.last_handle, (module, kernel));
        Ok(self.last_handle)
    }

    pub fn create_stream(&mut self) -> usize {
        self.streams.push(VecDeque::new());
        self.streams.len() - 1
    }

    pub fn create_event(&mut self) -> usize {
        self.last_handle += 1;
        self.events.insert(self.last_handle, None);
        self.last_handle
    }

    /// Whether the event has been passed. If a stream still has it queued, each call first runs one of that stream's
    /// commands, as a GPU would make progress while the host polls.
    pub fn query_event(&mut self, event: usize) -> Result<bool> {
        self.event(event)?;
        self.advance_to(event)
    }

    fn advance_to(&mut self, event: usize) -> Result<bool> {
        let is_ahead = |queue: &VecDeque<Command>| {
            queue.iter().any(|command| matches!(command, Command::Record(own) if *own == event))
        };
        if let Some(command) = self.streams.iter_mut().find(|queue| is_ahead(queue)).and_then(VecDeque::pop_front) {
            self.execute(command)?;
        }
        Ok(!self.streams.iter().any(is_ahead))
    }

    pub fn create_graph(&mut self) -> usize {
        self.last_handle += 1;
        self.graphs.insert(self.last_handle, Graph::default());
        self.last_handle
    }

    /// Returns the node's handle, which has the graph's handle in its upper half and the node's index in the lower.
    pub fn add_kernel_node(&mut self, graph: usize, dependencies: &[usize], launch: Launch) -> Result<usize> {
        self.check_launch(&launch)?;
        let dependencies = dependencies.iter().map(|node| node ^ (graph << 32)).collect();
        Ok((graph << 32) | self.graph(graph)?.add(launch, dependencies)?)
    }

    pub fn instantiate(&mut self, graph: usize) -> Result<usize> {
        let copy = self.graph(graph)?.clone();
        self.last_handle += 1;
        self.executables.insert(self.last_handle, (graph, copy));
        Ok(self.last_handle)
    }

    /// Changes a node for later launches only. The graph that the node was added to must still exist.
    pub fn set_kernel_node(&mut self, executable: usize, node: usize, launch: Launch) -> Result<()> {
        self.check_launch(&launch)?;
        let origin = self.executable(executable)?.0;
        self.graph(origin)?;
        self.executable(executable)?.1.set(node ^ (origin << 32), launch)
    }

    pub fn launch_graph(&mut self, executable: usize, stream: usize) -> Result<()> {
        let mut random = self.random.fork();
        let launches = self.executable(executable)?.1.schedule(&mut random);
        // SAFETY: a launch keeps no host memory.
        launches.into_iter().try_for_each(|launch| unsafe { self.enqueue(stream, Command::Launch(launch)) })
    }

    pub fn destroy_graph(&mut self, graph: usize) -> Result<()> {
        self.graphs.remove(&graph).map(drop).ok_or_else(|| fault!(InvalidValue, "no such graph"))
    }

    pub fn destroy_executable(&mut self, executable: usize) -> Result<()> {
        self.executables.remove(&executable).map(drop).ok_or_else(|| fault!(InvalidValue, "no such executable graph"))
    }

    fn graph(&mut self, graph: usize) -> Result<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or_else(|| fault!(InvalidValue, "no such graph"))
    }

    fn executable(&mut self, executable: usize) -> Result<&mut (usize, Graph)> {
        self.executables.get_mut(&executable).ok_or_else(|| fault!(InvalidValue, "no such executable graph"))
    }

    fn check_launch(&self, launch: &Launch) -> Result<()> {
        let kernel = self.kernel(launch)?;
        check_limits(&kernel, launch).map_err(|fault| fault.at(format_args!("kernel {}", kernel.name)))
    }

    pub fn destroy_event(&mut self, event: usize) -> Result<()> {
        self.events.remove(&event).map(drop).ok_or_else(|| fault!(InvalidHandle, "no such event"))
    }

    /// The time between two events, in milliseconds.
    pub fn elapsed(&mut self, start: usize, end: usize) -> Result<f32> {
        match (*self.event(start)?, *self.event(end)?) {
            (Some(start), Some(end)) => Ok((end - start).as_secs_f32() * 1e3),
            _ => bail!(NotReady, "nothing has waited for the stream to pass both events"),
        }
    }

    fn event(&mut self, event: usize) -> Result<&mut Option<Instant>> {
        self.events.get_mut(&event).ok_or_else(|| fault!(InvalidHandle, "no such event"))
    }

    /// # Safety
    /// The host memory of a copy or a function stays valid, and is not otherwise used, until the stream is waited for.
    pub unsafe fn enqueue(&mut self, stream: usize, command: Command) -> Result<()> {
        match &command {
            Command::Launch(launch) => self.check_launch(launch)?,
            // Later allocations may count on this memory, as they can in a real pool.
            Command::Free(address) => self.retire(*address)?,
            Command::Record(event) => *self.event(*event)? = None,
            Command::Wait(event) => _ = self.event(*event)?,
            Command::ToDevice { .. } | Command::ToHost { .. } | Command::Within { .. } | Command::Host(..) => {}
        }
        let queue = self.queue(stream)?;
        queue.push_back(command);
        if queue.len() > MAX_QUEUED { self.synchronize(stream) } else { Ok(()) }
    }

    /// Runs one stream's work, and no other's but what that waits for.
    pub fn synchronize(&mut self, stream: usize) -> Result<()> {
        std::mem::take(self.queue(stream)?).into_iter().try_for_each(|command| self.execute(command))
    }

    /// Runs the work of every stream.
    pub fn drain(&mut self) -> Result<()> {
        (0..self.streams.len()).try_for_each(|stream| self.synchronize(stream))
    }

    fn queue(&mut self, stream: usize) -> Result<&mut VecDeque<Command>> {
        self.streams.get_mut(stream).ok_or_else(|| fault!(InvalidHandle, "no such stream"))
    }

    fn kernel(&self, launch: &Launch) -> Result<Arc<Kernel>> {
        self.functions
            .get(&launch.function)
            .map(|(_, kernel)| Arc::clone(kernel))
            .ok_or_else(|| fault!(InvalidHandle, "no such function"))
    }

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        let (kernel, mut traffic) = (self.kernel(launch)?, self.settings.traffic.as_ref().map(|_| Traffic::default()));
        exec::run(&kernel, launch, &mut self.memory, &mut self.clock, &mut self.random, traffic.as_mut())?;
        let threads = launch.grid.iter().chain(&launch.block).map(|&size| u64::from(size)).product();
        traffic.map_or(Ok(()), |traffic| self.log(&traffic.to_json(&kernel.name, launch.function, threads)))
    }

    /// Adds a line to the file of counts, if there is one.
    pub fn log(&self, line: &str) -> Result<()> {
        let Some(path) = &self.settings.traffic else { return Ok(()) };
        let file = File::options().create(true).append(true).open(path);
        file.and_then(|mut file| writeln!(file, "{line}"))
            .map_err(|why| fault!(InvalidValue, "the file of counts, {}: {why}", path.display()))
    }

    fn execute(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Launch(launch) => self.launch(&launch),
            Command::ToDevice { dst, src } => {
                let copy = self.memory.locate(dst, src.len() as u64);
                // SAFETY: promised to `enqueue`.
                copy.and_then(|(region, at)| region.write(at, unsafe { &*src }, None))
                    .map_err(|fault| fault.at("copy to the device"))
            }
            Command::ToHost { dst, src } => {
                let copy = self.memory.locate(src, dst.len() as u64);
                // SAFETY: promised to `enqueue`.
                copy.and_then(|(region, at)| region.read(at, unsafe { &mut *dst }, None))
                    .map_err(|fault| fault.at("copy to the host"))
            }
            Command::Within { dst, src, bytes } => {
                let mut data = vec![0; bytes];
                self.execute(Command::ToHost { dst: &raw mut *data, src })?;
                self.execute(Command::ToDevice { dst, src: &raw const *data })
            }
            Command::Free(address) => self.memory.free(address),
            // An event may be destroyed while it is queued.
            Command::Record(event) => {
                self.events.entry(event).and_modify(|time| *time = Some(Instant::now()));
                Ok(())
            }
            Command::Wait(event) => {
                while !self.advance_to(event)? {}
                Ok(())
            }
            Command::Host(function, data) => {
                // SAFETY: promised to `enqueue`.
                unsafe { function(data) };
                Ok(())
            }
        }
    }
}

fn check_limits(kernel: &Kernel, launch: &Launch) -> Result<()> {
    let Launch { grid, block, .. } = *launch;
    let fits =
        |sizes: [u32; 3], limits: [u32; 3]| sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size));
    if !fits(grid, MAX_GRID) {
        bail!(InvalidValue, "launch limit: grid {grid:?} is not between 1 and {MAX_GRID:?}");
    }
    let max_threads = kernel.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
    if !fits(block, MAX_BLOCK) || block.iter().product::<u32>() > max_threads {
        bail!(
            InvalidValue,
            "launch limit: block {block:?} is not between 1 and {MAX_BLOCK:?}, with at most {max_threads} threads"
        );
    }
    let shared = kernel.shared.iter().map(|variable| variable.bytes).sum::<u64>() + u64::from(launch.dynamic_shared);
    if shared > MAX_SHARED {
        bail!(InvalidValue, "launch limit: {shared} bytes of shared memory are more than {MAX_SHARED}");
    }
    if launch.params.len() != kernel.param_bytes {
        bail!(
            LaunchOutOfResources,
            "the parameter block has {} bytes, and the kernel takes {}",
            launch.params.len(),
            kernel.param_bytes
        );
    }
    Ok(())
}
