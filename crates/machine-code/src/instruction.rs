//! One line of SASS, as cuobjdump prints it.

/// The constant banks that the linker lays out: users' variables, and addresses.
const LINKED_BANKS: [&str; 2] = ["c[0x3][", "c[0x4]["];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction<'a> {
    pub address: u64,
    /// With its predicate and operands.
    pub text: &'a str,
    pub opcode: &'a str,
    pub encoding: &'a str,
}

impl<'a> Instruction<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.trim_ascii_start().strip_prefix("/*")?.split_once('*')?;
        let rest = rest.strip_prefix('/')?;
        let address = u64::from_str_radix(address, 16).ok()?;
        let (text, encoding) =
            rest.rsplit_once('/').and_then(|(rest, _)| rest.rsplit_once('/')).unwrap_or((rest, ""));
        // Before Volta, braces enclose two instructions that issue together.
        let text = text.trim_ascii().trim_matches([';', '{', '}', ' ']);
        let opcode = text.split(' ').find(|word| !word.starts_with('@') && !word.is_empty())?;
        Some(Self { address, text, opcode, encoding })
    }

    /// Its opcode without modifiers.
    pub fn name(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// A branch may also take a predicate as an operand.
    pub fn is_conditional(&self) -> bool {
        self.text.starts_with('@') || self.name() == "BRA" && self.text.contains(',')
    }

    /// The general registers that it names, the one that it writes first.
    pub fn registers(&self) -> impl Iterator<Item = u32> {
        let words = self.text.split(|it: char| !it.is_ascii_alphanumeric());
        words.filter_map(|word| word.strip_prefix('R')?.parse::<u8>().ok()).map(u32::from)
    }

    /// The half-precision unit, used only because it is idle.
    pub fn sets_a_constant(&self) -> bool {
        self.name() == "HFMA2" && self.text.contains("-RZ, RZ")
    }

    pub fn is_angle_test(&self) -> bool {
        self.name() == "FSETP" && self.text.contains(" 105615,")
    }

    /// Whether it is one by which the exact division, sinf, expf, logf or powf can be known.
    pub fn marks_precise_math(&self) -> bool {
        const CONSTANTS: [&str; 4] = ["0x3f2aaaab", "0xc0d55555", "0x3f3504f3", "0xc0cafb0d"];
        self.name() == "FCHK"
            || self.opcode.starts_with("FFMA.RM")
            || self.is_angle_test()
            || self.opcode.contains("ADD") && CONSTANTS.iter().any(|it| self.text.contains(it))
    }

    /// The address that it jumps to within its function.
    pub fn target(&self) -> Option<u64> {
        let jumps = matches!(self.name(), "BRA" | "BSSY" | "SSY" | "PBK" | "PCNT" | "CAL" | "LEPC")
            || self.opcode.starts_with("CALL.REL")
            || self.opcode.starts_with("WARPSYNC.COLLECTIVE");
        jumps.then(|| self.last_number())?
    }

    pub fn last_number(&self) -> Option<u64> {
        u64::from_str_radix(self.text.rsplit([' ', ',']).next()?.strip_prefix("0x")?, 16).ok()
    }

    /// Every function ends in a branch to itself and some NOPs, none of which run.
    pub fn is_padding(&self) -> bool {
        self.opcode == "NOP" || self.opcode == "BRA" && self.target() == Some(self.address)
    }
}

/// Splits an instruction around an operand whose fixed offset the linker chose.
pub fn linked_operand(text: &str) -> Option<(&str, &str, &str)> {
    let (start, bank) = text.match_indices('c').find_map(|(start, _)| {
        Some((start, LINKED_BANKS.into_iter().find(|bank| text[start..].starts_with(bank))?))
    })?;
    let (offset, after) = text[start + bank.len()..].split_once(']')?;
    let operand = &text[start..text.len() - after.len()];
    (offset.starts_with("0x") || offset.ends_with("RZ")).then_some((&text[..start], operand, after))
}
