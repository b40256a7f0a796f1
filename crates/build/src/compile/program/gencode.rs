//! The code that nvcc's options `-gencode`, `-arch` and `-code` ask for.

use std::sync::LazyLock;

use itertools::Itertools;
use model::cuda::Arch;
use regex::Regex;

use super::arguments::Taken;

/// Captures the prefix and the number of a name such as `sm_90a`.
static CODE_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(sm|lto|compute)_(\d+[af]?)").expect("the pattern is valid"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CodeKind {
    /// Machine code, as in `sm_90`.
    Machine,
    /// Intermediate code for link-time optimisation, as in `lto_90`.
    Lto,
    /// PTX, as in `compute_90`.
    Ptx,
}

/// One piece of code to generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Gencode {
    pub kind: CodeKind,
    /// The architecture that the code is for.
    pub arch: Arch,
    /// The virtual architecture that the source is compiled as.
    pub virtual_arch: Arch,
}

impl CodeKind {
    /// How nvcc's names for this kind of code start.
    fn prefix(self) -> &'static str {
        match self {
            Self::Machine => "sm",
            Self::Lto => "lto",
            Self::Ptx => "compute",
        }
    }
}

impl Gencode {
    /// Code for an architecture, compiled as that same architecture.
    pub(super) fn new(kind: CodeKind, arch: Arch) -> Self {
        Self {
            kind,
            arch,
            virtual_arch: arch,
        }
    }

    pub(super) fn is_ptx(&self) -> bool {
        self.kind == CodeKind::Ptx
    }

    /// The `-gencode` flag that asks nvcc for this code.
    pub(super) fn flag(&self) -> String {
        format!(
            "-gencode=arch={},code={}_{}",
            ptx_name(self.virtual_arch),
            self.kind.prefix(),
            number_of(self.arch)
        )
    }
}

/// An architecture without its prefix, such as `90a`.
fn number_of(arch: Arch) -> String {
    arch.to_string().replace("sm_", "")
}

/// The name of an architecture's PTX, such as `compute_90a`.
pub(super) fn ptx_name(arch: Arch) -> String {
    format!("compute_{}", number_of(arch))
}

/// The code that these options of nvcc's ask for, each piece once. The values `native`, `all` and
/// `all-major` name none. This is what a project wants, which is then fitted to the architectures
/// of the cell.
pub(super) fn requested_by(options: &[Taken]) -> Vec<Gencode> {
    let mut codes = Vec::new();
    let mut last_arch = None;
    let mut listed = Vec::new();
    for Taken { option, value } in options {
        match option.as_str() {
            "-gencode" | "--generate-code" => codes.extend(of_gencode_option(value)),
            "-arch" | "--gpu-architecture" => last_arch = names_in(value).pop(),
            "-code" | "--gpu-code" => listed.extend(names_in(value)),
            _ => {}
        }
    }
    if let Some(named) = last_arch {
        // Without -code, -arch stands for its own code and its PTX.
        if listed.is_empty() {
            listed = vec![named, Gencode::new(CodeKind::Ptx, named.arch)];
        }
        codes.extend(compiled_as(listed, named.arch));
    }
    codes.into_iter().unique().collect()
}

/// The code that a value of `-gencode` asks for, such as `arch=compute_90,code=[sm_90,lto_90]`. Its
/// `code=` may come before its `arch=`.
fn of_gencode_option(value: &str) -> Vec<Gencode> {
    let (before, from_arch) = value.split_once("arch=").unwrap_or_default();
    let (arch, after) = from_arch.split_once(',').unwrap_or((from_arch, ""));
    match names_in(arch).first() {
        Some(named) => compiled_as([names_in(before), names_in(after)].concat(), named.arch),
        None => Vec::new(),
    }
}

/// The same codes, each compiled as this virtual architecture.
fn compiled_as(codes: Vec<Gencode>, virtual_arch: Arch) -> Vec<Gencode> {
    codes
        .into_iter()
        .map(|code| Gencode {
            virtual_arch,
            ..code
        })
        .collect()
}

/// Parses each name such as `sm_90` or `compute_80` in the value of nvcc's `-arch`, `-code` or
/// `-gencode`, in order, to learn which code a project asks for.
fn names_in(text: &str) -> Vec<Gencode> {
    let mut codes = Vec::new();
    for found in CODE_NAME.captures_iter(text) {
        let kind = match &found[1] {
            "sm" => CodeKind::Machine,
            "lto" => CodeKind::Lto,
            _ => CodeKind::Ptx,
        };
        if let Ok(arch) = found[2].parse() {
            codes.push(Gencode::new(kind, arch));
        }
    }
    codes
}

/// The names by which a report calls the architectures of these codes. One that has only PTX is
/// called `compute_N`, and any other `sm_N`.
pub(super) fn labels(codes: &[Gencode]) -> Vec<String> {
    let mut labels = Vec::new();
    for arch in codes.iter().map(|code| code.arch) {
        let has_only_ptx = codes
            .iter()
            .filter(|code| code.arch == arch)
            .all(Gencode::is_ptx);
        labels.push(if has_only_ptx {
            ptx_name(arch)
        } else {
            arch.to_string()
        });
    }
    labels.into_iter().unique().collect()
}
