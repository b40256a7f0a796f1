//! Takes addresses and numbering out of listings.
//!
//! Numbers are dropped, not reassigned: one new register or label would shift all that follow it.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use model::code::names;
use regex::{Captures, Regex};

use super::instruction::{Instruction, linked_operand};

/// Bytes in an instruction, from Volta on.
const INSTRUCTION_BYTES: u64 = 16;

static SASS_NUMBERING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(U?[RP]|S?B)[0-9]+\b|\.reuse").expect("a valid pattern"));
static PTX_NUMBERING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(%(?:r|rd|rs|f|fd|p|h|hh|rq)|__local_depot)[0-9]+\b").expect("a valid pattern")
});
static PTX_LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:\$L__|\bL?)BB[0-9]+_[0-9]+").expect("a valid pattern"));
static PTX_SYMBOL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(?:_Z|__nv_static_)\w+").expect("a valid pattern"));
static PTX_PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b\w+_(param_[0-9]+)\b").expect("a valid pattern"));

/// One function, as cuobjdump prints it.
pub fn sass(raw: &str) -> String {
    let instructions = raw.lines().filter_map(Instruction::parse).filter(|it| !it.is_padding()).collect_vec();
    let targets: HashSet<u64> = instructions.iter().filter_map(Instruction::target).collect();
    let calls = instructions.iter().filter(|instruction| instruction.opcode.starts_with("CALL"));
    let returns: HashSet<u64> = calls.map(|call| call.address.saturating_add(INSTRUCTION_BYTES)).collect();
    let mut listing = String::new();
    for instruction in &instructions {
        if targets.contains(&instruction.address) {
            listing.push_str("label:\n");
        }
        let is_return = |address: u64| returns.contains(&address) && address > instruction.address;
        let label = match instruction.target() {
            Some(target) => Some(if target <= instruction.address { "back" } else { "ahead" }),
            None if instruction.opcode == "MOV" && instruction.last_number().is_some_and(is_return) => {
                Some("return")
            }
            None => None,
        };
        let text = match (label.zip(instruction.text.rsplit_once("0x")), linked_operand(instruction.text)) {
            (Some((label, (before, _))), _) => format!("{before}<{label}>"),
            (_, Some((before, _, after))) => format!("{before}<constant>{after}"),
            _ => instruction.text.split_whitespace().join(" "),
        };
        listing.push_str(&format!("    {}\n", SASS_NUMBERING.replace_all(&text, "$1")));
    }
    listing
}

/// One function of a PTX module.
pub fn ptx(raw: &str) -> String {
    let mut listing = String::new();
    for line in raw.lines() {
        let line = line.split("//").next().unwrap_or_default().split_whitespace().join(" ");
        if line.is_empty() || [".reg ", ".loc ", "$L__tmp", "$L__func"].iter().any(|it| line.starts_with(it))
        {
            continue;
        }
        let line = PTX_NUMBERING.replace_all(&line, "$1");
        let line = PTX_LABEL.replace_all(&line, "label");
        let line = PTX_PARAMETER.replace_all(&line, "$1");
        let line = PTX_SYMBOL.replace_all(&line, |symbol: &Captures| names::readable(&symbol[0]));
        listing.push_str(&format!("{}{line}\n", if line.ends_with(':') { "" } else { "    " }));
    }
    listing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sass_keeps_operations_and_values_but_no_places() {
        let raw =
            "/*0000*/ FFMA R4, R2.reuse, 0.5, RZ ; /* 0x1 */\n /* 0x2 */\n/*0010*/ MOV R20, 0x30 ; /* 0x3 */
            /*0020*/ CALL.REL.NOINC 0x40 ; /* 0x4 */\n/*0030*/ @!P1 BRA 0x0 ; /* 0x5 */
            /*0040*/ LDC R2, c[0x4][0x8] ; /* 0x6 */\n/*0050*/ BRA 0x50; /* 0x7 */";
        let expected = "label:\n    FFMA R, R, 0.5, RZ\n    MOV R, <return>\n    CALL.REL.NOINC <ahead>\n    \
            @!P BRA <back>\nlabel:\n    LDC R, <constant>\n";
        assert_eq!(sass(raw), expected);
    }

    #[test]
    fn ptx_reads_the_same_from_old_and_new_front_ends() {
        let old = ".reg .b32 %r<5>;\nld.param.u64 %rd1, [_Z1kPf_param_0];\nBB0_2:\n@%p1 bra BB0_2; // loop";
        let new = "ld.param.u64 \t%rd7, [_Z1kPf_param_0];\n\n$L__BB3_1:\n@%p2 bra $L__BB3_1;";
        assert_eq!(
            [ptx(old), ptx(new)],
            ["    ld.param.u64 %rd, [param_0];\nlabel:\n    @%p bra label;\n"; 2]
        );
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn damaged_listings_are_read_without_growing(
            machine in model::testing::damaged("\tFunction : _Z1kPf\n  /*0010*/ @!P0 BRA 0x30; /* 0x0f */\n  /*0030*/ CALL.ABS `(_Z1fv) ;\n"),
            portable in model::testing::damaged(".entry _Z1kPf(\n.reg .f32 %f<2>;\n$L__BB0_1: // a\n@%p1 bra $L__BB0_1;\n}\n"),
        ) {
            assert!(sass(&machine).len() < 4 * machine.len() + 20 && ptx(&portable).len() < 4 * portable.len() + 20);
        }
    }
}
