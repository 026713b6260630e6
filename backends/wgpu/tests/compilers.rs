//! Tests the shaders with two real compilers that need no GPU: Chromium's Tint, and Mesa's for AMD.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use ash::vk;

use super::{Trust, source, uses_subgroups};
use crate::{
    Arithmetic::{Guarded, Integer, Native},
    backends::wgpu::spirv,
    testing::{
        machine_code::main_loop,
        optional,
        plans::{all_kernels, hot_kernels},
    },
};

/// What a browser is expected to get. It has no f64.
const GUARDED: Trust = Trust { f32: Guarded, f64: Integer, fma: [true, false], no_contraction: false };

/// The page that compiles `shaders`. It logs one line, with the first complaint about each.
const PAGE: &str = "
const adapter = await navigator.gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ['subgroups'] });
const complaints = [];
for (const [name, code] of shaders) {
    const [first] = (await device.createShaderModule({ code }).getCompilationInfo()).messages;
    if (first) complaints.push(`${name}: ${first.message} in ${code.split('\\n')[first.lineNum - 1]}`);
}
console.log(`VERDICT ${complaints.length} ${JSON.stringify([...new Set(complaints)])}`);";

#[test]
#[ignore = "it needs Chromium"]
fn tint_accepts_every_shader() {
    let Some(_) = optional("chromium", Command::new("chromium").arg("--version").output()) else { return };
    // naga refuses the directive that the standard asks for.
    let enabled = |code: String| if uses_subgroups(&code) { format!("enable subgroups;\n{code}") } else { code };
    let mut shaders: Vec<_> =
        all_kernels(false).iter().map(|kernel| (kernel.family(), enabled(source(kernel, GUARDED, false)))).collect();
    // naga accepts this barrier, which only some threads reach.
    let divergent = "@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) at: u32) { if at > 0 { workgroupBarrier(); } }";
    shaders.push(("divergent", divergent.into()));

    let folder = tempfile::tempdir().unwrap();
    let (page, shaders) = (folder.path().join("page.html"), serde_json::to_string(&shaders).unwrap());
    let script =
        format!("const shaders = {shaders}; try {{ {PAGE} }} catch (why) {{ console.log(`VERDICT ${{why}}`); }}");
    std::fs::write(&page, format!("<meta charset=utf-8><script type=module>{script} window.close();</script>"))
        .unwrap();
    let mut browser = Command::new("timeout")
        .args(["600", "chromium", "--headless", "--no-sandbox", "--enable-unsafe-webgpu", "--enable-logging=stderr"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args([format!("--user-data-dir={}", folder.path().join("profile").display()), page.display().to_string()])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = BufReader::new(browser.stderr.take().unwrap()).lines().map_while(Result::ok);
    let verdict = log.filter(|line| line.contains("VERDICT")).collect::<String>();
    browser.wait().unwrap();
    assert!(verdict.contains(r#"VERDICT 1 ["divergent: "#), "{verdict}");
}

/// The variable through which the test below tells a process of its own which shader to compile.
const SHADER: &str = "LOCKSTRIDE_TEST_SHADER";

/// The instructions that RADV makes of a shader. It prints them to the standard error of the process that compiles.
fn amd_code((words, _): (Vec<u32>, Vec<bool>)) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytemuck::cast_slice(&words)).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "amd_code_is"]).env(SHADER, file.path()).env("RADV_DEBUG", "shaders,shaderstats");
    let done = child.output().unwrap();
    assert!(done.status.success(), "{done:?}");
    String::from_utf8_lossy(&done.stderr).rsplit_once("disasm:").expect("RADV printed the code").1.into()
}

/// Builds a pipeline with Vulkan itself, since wgpu cannot open a device that runs nothing.
fn compile(words: &[u32]) {
    let binding = |at| {
        let kind = if at == 0 { vk::DescriptorType::UNIFORM_BUFFER } else { vk::DescriptorType::STORAGE_BUFFER };
        vk::DescriptorSetLayoutBinding::default()
            .binding(at)
            .descriptor_type(kind)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
    };
    let bindings: Vec<_> = (0..9).map(binding).collect();
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    // SAFETY: each object is made from valid descriptions and from objects that outlive it.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let instance =
            entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None).unwrap();
        let gpu = instance.enumerate_physical_devices().unwrap()[0];
        let device =
            instance.create_device(gpu, &vk::DeviceCreateInfo::default().queue_create_infos(&queues), None).unwrap();
        let sets = [device
            .create_descriptor_set_layout(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings), None)
            .unwrap()];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None).unwrap();
        let shader = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(words), None).unwrap();
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(shader)
            .name(c"main");
        let pipelines = [vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout)];
        device.create_compute_pipelines(vk::PipelineCache::null(), &pipelines, None).unwrap();
    }
}

#[test]
#[ignore = "it needs RADV's null device"]
fn amd_code_is_exact_and_short_and_does_not_spill() {
    if let Some(path) = std::env::var_os(SHADER) {
        return compile(&bytemuck::pod_collect_to_vec(&std::fs::read(path).unwrap()));
    }
    let is_fused =
        |code: &str| ["v_fma_f32", "v_fmac_f32", "v_mad_f32", "v_mac_f32"].iter().any(|op| code.contains(op));
    let mut families = std::collections::HashSet::new();
    let mut kernels = Vec::from(hot_kernels());
    let mut others = Vec::from_iter(all_kernels(true));
    others.sort_by_cached_key(|kernel| std::cmp::Reverse(format!("{kernel:?}")));
    others.retain(|kernel| kernel.term.result().size() <= 4 && kernel.number().is_none_or(|dtype| dtype.is_float()));
    kernels.extend(others.into_iter().filter(|kernel| families.insert((kernel.family(), kernel.is_fused()))));
    for kernel in &kernels {
        let code = amd_code(spirv::translated(&source(kernel, GUARDED, false)).unwrap());
        assert_eq!(is_fused(&code), kernel.is_fused(), "{kernel:?}");
        assert!(code.contains("Spilled VGPRs: 0") && code.contains("Scratch size: 0"), "{kernel:?}");
    }

    let per_term = |kernel, f32| {
        main_loop(&amd_code(spirv::translated(&source(kernel, Trust { f32, ..GUARDED }, false)).unwrap()), "v_mul_f32")
    };
    let [dense, native, guarded] =
        [(0, Guarded), (2, Native), (2, Guarded)].map(|(kernel, f32)| per_term(&kernels[kernel], f32));
    println!("instructions per multiply-add: dense {dense:.2}, sparse {native:.2}, and guarded {guarded:.2}");
    assert!(dense <= 4.3 && guarded <= 1.3 * native);

    let without_barriers = source(&kernels[0], Trust { no_contraction: true, ..GUARDED }, false);
    assert!(is_fused(&amd_code(spirv::translated(&without_barriers).unwrap())), "RADV fuses what it may");
    let code = amd_code(spirv::uncontracted(&without_barriers).unwrap());
    let dense = main_loop(&code, "v_mul_f32");
    println!("with NoContraction: {dense:.2}");
    assert!(!is_fused(&code) && code.contains("Spilled VGPRs: 0") && dense <= 2.4);
}
