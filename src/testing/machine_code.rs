//! Reads the disassembly of NVIDIA's and AMD's compilers.

/// The instructions in the main loop for each `multiply` in it. That loop is the one that has the most such instructions
/// for its length.
pub(crate) fn main_loop(disassembly: &str, multiply: &str) -> f64 {
    // The place of an instruction is an address in SASS, as in `/*01f0*/`, and a label in AMD's code, as in `BB7:`.
    let (mut places, mut opcodes, mut least) = (std::collections::HashMap::new(), Vec::new(), f64::INFINITY);
    for line in disassembly.lines().map(str::trim) {
        let (address, rest) = line.strip_prefix("/*").and_then(|line| line.split_once("*/")).unwrap_or(("", line));
        let place = line.strip_suffix(':').map_or(format!("0x{}", address.trim_start_matches('0')), String::from);
        places.insert(place, opcodes.len());
        let mut words = rest.split([' ', ',', ';', '\t']).filter(|word| !word.is_empty() && !word.starts_with('@'));
        let Some(opcode) = words.next().filter(|_| rest.contains(';')) else { continue };
        opcodes.push(opcode);
        let is_branch = opcode.starts_with("BRA") || opcode.contains("branch");
        if let Some(&start) = words.find_map(|word| places.get(word)).filter(|_| is_branch) {
            let multiplies = opcodes[start..].iter().filter(|opcode| opcode.starts_with(multiply)).count();
            least = least.min((opcodes.len() - start) as f64 / multiplies as f64);
        }
    }
    least
}

#[test]
fn the_main_loop_is_the_densest_in_multiplies() {
    let amd = "BB0:\n v_mul_f32 v0 ; 01\nBB1:\n v_mul_f32 v0 ; 01\n v_or v0 ; 02\n s_branch BB1 ; 03\n s_nop ; 04\n s_nop ; 04\n \
               s_nop ; 04\n s_branch BB0 ; 03";
    let sass = "/*0000*/ MOV R0 ;\n/*0010*/ FMUL R0, R1 ;\n /* 0x0f */\n/*0020*/ @P0 BRA 0x10 ;\n/*0030*/ BRA 0x30;";
    assert_eq!(
        [main_loop(amd, "v_mul_f32"), main_loop(sass, "FMUL"), main_loop(sass, "FFMA")],
        [3.0, 2.0, f64::INFINITY]
    );
}
