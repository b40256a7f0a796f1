//! Runs `cuobjdump -res-usage -sass`, and reduces each function as its lines go by.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use model::code::Region;
use model::code::mix::Mix;
use model::cuda::{Arch, Version};
use model::files;
use sha2::{Digest, Sha256};

use super::cubin::Symbols;
use super::flow::{self, Scheduled};
use super::instruction::{Instruction, linked_operand};

/// Linux refuses a single argument of 128 kB.
const LONGEST_ARGUMENT: usize = 100_000;
/// cuobjdump reads the whole cubin again for each function that is named.
const MOST_NAMED: usize = 8;

/// A toolkit's own, since no release reads all the others' files.
pub struct Cuobjdump {
    pub release: Version,
    pub command: Box<dyn Fn() -> Command + Send + Sync>,
    /// Whether it runs behind a wrapper, which may be slow to start and may not see temporary files.
    pub is_wrapped: bool,
    /// Told how each run ended, before a failure is reported.
    pub after_exit: fn(ExitStatus),
}

/// One cubin.
#[derive(Debug, Default)]
pub struct Module {
    /// A bare cubin's dump does not say.
    pub arch: Option<Arch>,
    /// Of `__constant__` variables.
    pub constant_bytes: u32,
    pub usage: HashMap<String, Usage>,
    pub functions: HashMap<String, Function>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub registers: u32,
    /// Unknown with recursion.
    pub stack_bytes: Option<u32>,
    pub shared_bytes: u32,
    pub constant_bytes: u32,
}

#[derive(Debug, Default)]
pub struct Function {
    pub instructions: u32,
    pub mix: Mix,
    pub digest: [u8; 32],
    pub regions: Vec<Region>,
    /// As cuobjdump printed it; kept only for functions that were asked for by name.
    pub text: String,
}

/// Dumps one architecture. With `only`, it dumps those symbols and keeps their text.
pub fn run(
    cuobjdump: &Cuobjdump,
    binary: &Path,
    symbols: &Symbols,
    arch: Option<Arch>,
    only: Option<&[&str]>,
) -> Result<Vec<Module>> {
    let mut command = (cuobjdump.command)();
    command.args(["-res-usage", "-sass"]);
    if let Some(arch) = arch {
        command.args(["-arch", &arch.to_string()]);
    }
    let named = only.filter(|only| only.len() <= MOST_NAMED);
    if let Some(symbols) = named.map(|only| only.join(",")).filter(|list| list.len() < LONGEST_ARGUMENT) {
        command.args(["-fun", &symbols]);
    }
    let mut errors = tempfile::tempfile()?;
    command.arg(std::path::absolute(binary)?).stdin(Stdio::null()).stdout(Stdio::piped());
    let name = format!("the cuobjdump of CUDA {}", cuobjdump.release);
    let mut child =
        command.stderr(errors.try_clone()?).spawn().with_context(|| format!("cannot run {name}"))?;
    let modules = child.stdout.take().map(|output| parse(BufReader::new(output), symbols, only.is_some()));
    let status = child.wait()?;
    (cuobjdump.after_exit)(status);
    ensure!(
        status.success(),
        "{name} cannot read {}: {}",
        binary.display(),
        files::tail_of(&mut errors).lines().last().unwrap_or("it gave no reason")
    );
    Ok(modules.transpose()?.unwrap_or_default())
}

pub fn parse(mut output: impl BufRead, symbols: &Symbols, keep_text: bool) -> std::io::Result<Vec<Module>> {
    let (modules, module, described, body) = Default::default();
    let mut parser = Parser { symbols, keep_text, modules, module, described, body };
    let mut line = Vec::new();
    while output.read_until(b'\n', &mut line)? > 0 {
        // Only the names of source files can be in another encoding, and they do not matter.
        parser.line(str::from_utf8(&line).unwrap_or_default());
        line.clear();
    }
    parser.end_module();
    Ok(parser.modules)
}

struct Parser<'a> {
    symbols: &'a Symbols,
    keep_text: bool,
    modules: Vec<Module>,
    module: Module,
    /// Whose resources the next line gives.
    described: Option<String>,
    body: Option<Body>,
}

#[derive(Default)]
struct Body {
    symbol: String,
    text: String,
    opcodes: HashMap<String, u32>,
    hasher: Sha256,
    linked_operands: HashMap<String, usize>,
}

impl Parser<'_> {
    fn line(&mut self, whole: &str) {
        let line = whole.trim_ascii();
        if let (true, Some(body)) = (line.starts_with("/*"), &mut self.body) {
            body.line(line);
            body.text.push_str(whole);
        } else if let Some(symbol) = line.strip_prefix("Function : ") {
            self.end_function();
            self.body = Some(Body { symbol: symbol.into(), ..Body::default() });
        } else if let Some(symbol) = line.strip_prefix("Function ") {
            self.described = Some(symbol.trim_end_matches(':').into());
        } else if line.starts_with("REG:") {
            self.module.usage.extend(self.described.take().map(|symbol| (symbol, usage(line))));
        } else if line.starts_with("GLOBAL:") {
            self.module.constant_bytes = field(line, "CONSTANT[3]").unwrap_or(0);
        } else if let Some(arch) = line.strip_prefix("arch = ") {
            self.module.arch = arch.parse().ok();
        } else if line.starts_with("Fatbin ") {
            self.end_module();
        }
    }

    fn end_function(&mut self) {
        let Some(body) = self.body.take() else { return };
        let regions = flow::regions(&scheduled(&body.text), |at| self.symbols.is_rare(&body.symbol, at));
        let placed = |(region, end): (Region, Option<u64>)| Region {
            line: end.and_then(|end| self.symbols.line(&body.symbol, end)),
            ..region
        };
        let mut function = Function {
            digest: body.hasher.finalize().into(),
            regions: regions.into_iter().map(placed).collect(),
            text: if self.keep_text { body.text } else { String::new() },
            ..Function::default()
        };
        for (opcode, times) in body.opcodes {
            function.instructions += times;
            function.mix.count(&opcode, times);
        }
        self.module.functions.insert(body.symbol, function);
    }

    fn end_module(&mut self) {
        self.end_function();
        let module = std::mem::take(&mut self.module);
        if !module.functions.is_empty() {
            self.modules.push(module);
        }
    }
}

impl Body {
    fn line(&mut self, line: &str) {
        let Some(instruction) = Instruction::parse(line) else {
            // The rest of an encoding, which holds the scheduling.
            return self.hasher.update(line);
        };
        if let Some((before, operand, after)) = linked_operand(instruction.text) {
            // The offset is also in the first word of the encoding, which is therefore left out.
            let next = self.linked_operands.len();
            let order = *self.linked_operands.entry(operand.into()).or_insert(next);
            self.hasher.update(format!("{before}#{order}{after}"));
        } else {
            self.hasher.update(instruction.text);
            self.hasher.update(instruction.encoding);
        }
        if !instruction.is_padding() {
            *self.opcodes.entry(instruction.opcode.into()).or_default() += 1;
        }
    }
}

/// From Volta on, the line after an instruction holds the cycles until the next may issue.
fn scheduled(text: &str) -> Vec<Scheduled<'_>> {
    const STALL_BITS: u32 = 41;
    let mut code: Vec<Scheduled> = Vec::new();
    for line in text.lines() {
        if let Some(instruction) = Instruction::parse(line) {
            code.push((instruction, 1));
        } else if let Some((last, word)) =
            code.last_mut().zip(line.split(' ').find_map(|it| it.strip_prefix("0x")))
            && last.0.address % 16 == 0
        {
            last.1 = u64::from_str_radix(word, 16).map_or(1, |word| (word >> STALL_BITS & 0xf) as u32).max(1);
        }
    }
    code
}

fn field(line: &str, name: &str) -> Option<u32> {
    line.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
}

fn usage(line: &str) -> Usage {
    let banks =
        line.split(' ').filter_map(|field| field.strip_prefix("CONSTANT[")?.split_once(':')?.1.parse().ok());
    Usage {
        registers: field(line, "REG").unwrap_or(0),
        stack_bytes: field(line, "STACK"),
        shared_bytes: field(line, "SHARED").unwrap_or(0),
        constant_bytes: banks.fold(0, u32::saturating_add),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DUMP: &str = "Fatbin elf code:\narch = sm_90\n Common:\n  GLOBAL:0 CONSTANT[3]:64\n Function k:
  REG:8 STACK:UNKNOWN SHARED:128 LOCAL:0 CONSTANT[2]:8 CONSTANT[0]:536\n\t\tFunction : k
  /*0000*/      LDC.64 R2, c[0x4][0x8] ;  /* 0x01000200ff027b82 */
                                          /* 0x000e220000000a00 */
  /*0010*/  @P0 LDG.E R0, [R2.64+0x4] ;   /* 0x0000040402007981 */
                                          /* 0x001ea2000c1e1900 */
  /*0020*/      BRA 0x20;                 /* 0xfffffffc00fc7947 */
  /*0030*/      NOP;                      /* 0x0000000000007918 */\n";

    fn module(dump: &str) -> Module {
        parse(dump.as_bytes(), &Symbols::default(), false).unwrap().remove(0)
    }

    #[test]
    fn padding_is_not_counted_and_an_unknown_stack_is_not_zero() {
        let module = module(DUMP);
        assert_eq!((module.functions["k"].instructions, module.constant_bytes), (2, 64));
        assert_eq!(module.functions["k"].mix.total("load.global.32"), 1);
        let usage = Usage { registers: 8, stack_bytes: None, shared_bytes: 128, constant_bytes: 544 };
        assert_eq!(module.usage["k"], usage);
    }

    #[test]
    fn the_digest_sees_scheduling_but_not_link_addresses() {
        let digest = |dump: &str| module(dump).functions["k"].digest;
        let moved = DUMP.replace("c[0x4][0x8]", "c[0x4][0x18]").replace("0x01000200", "0x01000600");
        assert_eq!(digest(&moved), digest(DUMP));
        assert_ne!(digest(&DUMP.replace("0x001ea2", "0x001ea4")), digest(DUMP));
        assert_ne!(digest(&DUMP.replace("0x00000404", "0x00000406")), digest(DUMP));
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_damaged_dump_gives_no_more_than_it_holds(at in 0..DUMP.len(), lost in 0..40_usize, noise in "[é/*\\[\\]:c ]{0,5}") {
            let damaged = format!("{}{noise}{}", &DUMP[..at], DUMP.get(at + lost..).unwrap_or_default());
            let modules = parse(damaged.as_bytes(), &Symbols::default(), true).unwrap();
            let functions = modules.iter().flat_map(|module| module.functions.values());
            prop_assert!(functions.map(|function| function.instructions).sum::<u32>() <= 4);
        }
    }
}
