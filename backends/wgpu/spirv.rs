//! Translates a shader to SPIR-V in which the driver may neither fuse nor reassociate float arithmetic. WGSL cannot say that,
//! and SPIR-V says it with the `NoContraction` decoration.

use naga::{
    AddressSpace, StorageAccess,
    back::spv,
    proc::{BoundsCheckPolicies, BoundsCheckPolicy},
    valid::{Capabilities, ValidationFlags, Validator},
};

use crate::base::error::{Result, error};

/// The words before a module's first instruction.
const HEADER: usize = 5;

const OP_DECORATE: u32 = 71;
const OP_F_ADD: u32 = 129;
const OP_F_SUB: u32 = 131;
const OP_F_MUL: u32 = 133;
const NO_CONTRACTION: u32 = 42;

/// The SPIR-V of a shader, with wgpu's own options, and whether it writes each of its storage buffers.
pub(super) fn translated(source: &str) -> Result<(Vec<u32>, Vec<bool>)> {
    let failed = |why: &dyn std::error::Error| error!(Driver, "naga: {why}");
    let module = naga::front::wgsl::parse_str(source).map_err(|why| failed(&why))?;
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(|why| failed(&why))?;
    let options = spv::Options {
        lang_version: if source.contains("subgroup") { (1, 3) } else { (1, 0) },
        flags: spv::WriterFlags::empty(),
        // wgpu has Vulkan itself keep accesses inside their buffers.
        bounds_check_policies: BoundsCheckPolicies { index: BoundsCheckPolicy::Restrict, ..Default::default() },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None).map_err(|why| failed(&why))?;
    let storage = module.global_variables.iter().filter_map(|(_, global)| match global.space {
        AddressSpace::Storage { access } => Some((global.binding?.binding, access.contains(StorageAccess::STORE))),
        _ => None,
    });
    Ok((words, std::collections::BTreeMap::from_iter(storage).into_values().collect()))
}

/// As [`translated`], with every float sum, difference and product decorated.
pub(super) fn uncontracted(source: &str) -> Result<(Vec<u32>, Vec<bool>)> {
    let (mut words, written) = translated(source)?;
    let (mut at, mut first_decoration, mut decorations) = (HEADER, None, Vec::new());
    // An instruction starts with its length and its opcode. In these three, a type and then the result's id follow.
    while let Some(&first) = words.get(at) {
        match first & 0xffff {
            OP_DECORATE => first_decoration = first_decoration.or(Some(at)),
            OP_F_ADD | OP_F_SUB | OP_F_MUL => {
                decorations.extend([3 << 16 | OP_DECORATE, words[at + 2], NO_CONTRACTION])
            }
            _ => {}
        }
        at += (first >> 16) as usize;
    }
    let place = first_decoration.expect("a binding is a decoration");
    words.splice(place..place, decorations);
    Ok((words, written))
}
