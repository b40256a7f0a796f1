//! The one way a cell is compiled and linked. `build.rs` includes this file too.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Code to generate for one architecture, such as `90` or `90a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    Machine(String),
    /// PTX alone, for the driver to compile.
    Ptx(String),
}

/// A shared CUDA runtime to link in place of the toolkit's static one.
#[derive(Clone, Debug)]
pub struct SharedRuntime {
    /// Holds `libcudart.so`.
    pub folder: PathBuf,
    /// As `CUDART_VERSION` counts.
    pub number: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub host_compiler: Option<PathBuf>,
    /// From oldest to newest.
    pub targets: Vec<Code>,
    /// The cell's flags. They come after ours, and replace those that they conflict with.
    pub flags: Vec<String>,
    pub include_folders: Vec<PathBuf>,
    pub runtime: Option<SharedRuntime>,
    pub library_folders: Vec<PathBuf>,
    pub libraries: Vec<String>,
    /// For a library that is only read, and never loaded.
    pub allow_undefined: bool,
}

/// Room in the linked file for its real library path: `$ORIGIN` does not get through every nvcc.
const LIBRARY_PATH_ROOM: &str = "/cuda-compare/library/path/to/be/replaced";

/// Only ptxas knows how much a kernel spills.
pub const REPORT_SPILLS: &str = "-Xptxas=-v";

/// Asks for no machine code. It is dropped where the other flags need some.
pub const PTX_ONLY: &str = "-DCUDA_COMPARE_PTX_ONLY";
/// Or the device linker drops the kernels that nothing launches.
const KEEP_KERNELS: &str = "-Xnvlink=--ignore-host-info";

pub const TARGET_OPTIONS: [&str; 6] =
    ["-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"];
pub const LTO_OPTIONS: [&str; 3] = ["-dlto", "--dlink-time-opt", "-lto"];

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Compile,
    Link,
}

/// Whether the flags choose the architecture themselves.
pub fn sets_targets(flags: &[String]) -> bool {
    has_option(flags, &TARGET_OPTIONS)
}

/// Whether the flags ask for relocatable device code.
pub fn sets_rdc(flags: &[String]) -> bool {
    let is_on =
        |flag: &Vec<String>| ["-rdc=true", "--relocatable-device-code=true"].contains(&&*flag.join("="));
    group(flags).iter().any(is_on) || has_option(flags, &LTO_OPTIONS)
}

/// What a build needs beside `flags` if it is only to be read, and so launches nothing.
pub fn keep_kernels(flags: &[String], compiler_major: u32) -> Option<String> {
    (sets_rdc(flags) && compiler_major >= 12).then(|| KEEP_KERNELS.into())
}

/// Tells the sources which runtime they get, since `CUDART_VERSION` describes only the headers.
pub fn linked_runtime(number: u32) -> String {
    format!("-DCUDA_COMPARE_LINKED_RUNTIME={number}")
}

/// Each flag with the words that belong to it, as in `-Xcompiler -fPIC` or `-I include`.
pub fn group(words: &[String]) -> Vec<Vec<String>> {
    let passes_on =
        |flag: &str| !flag.contains('=') && (flag.starts_with("-X") || flag.ends_with("-options"));
    let mut groups: Vec<Vec<String>> = Vec::new();
    for word in words {
        match groups.last_mut() {
            Some(open) if !word.starts_with('-') || open.len() == 1 && passes_on(&open[0]) => {
                open.push(word.clone());
            }
            _ => groups.push(vec![word.clone()]),
        }
    }
    groups
}

fn has_option(flags: &[String], names: &[&str]) -> bool {
    group(flags).iter().any(|flag| names.contains(&flag[0].split('=').next().unwrap_or_default()))
}

fn joined(option: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(option);
    argument.push(path);
    argument
}

impl Recipe {
    /// nvcc's arguments for a source file, but for `-c`, the file and the output.
    pub fn compile_arguments(&self) -> Vec<OsString> {
        let mut arguments = self.common(Step::Compile);
        arguments.extend(self.include_folders.iter().map(|folder| joined("-I", folder)));
        if let Some(runtime) = &self.runtime {
            arguments.push(linked_runtime(runtime.number).into());
        }
        arguments
    }

    /// The shim's one further argument, through which the cell can say which flags built it.
    pub fn shim_argument(&self) -> OsString {
        format!("-DCUDA_COMPARE_FLAGS_HEX=x{}", hex::encode(self.flags.join(" "))).into()
    }

    /// nvcc's arguments for the shared library, but for the output.
    pub fn link_arguments(&self, objects: &[PathBuf]) -> Vec<OsString> {
        // Objects first: a library named among the flags resolves only what came before it.
        let mut arguments: Vec<OsString> = objects.iter().map(OsString::from).collect();
        arguments.extend(self.common(Step::Link));
        arguments.push("-shared".into());
        if let Some(runtime) = &self.runtime {
            if !has_option(&self.flags, &["-cudart", "--cudart"]) {
                arguments.push("-cudart=shared".into());
            }
            arguments.push(joined("-L", &runtime.folder));
        }
        arguments.extend(self.library_folders.iter().map(|folder| joined("-L", folder)));
        arguments.extend(self.libraries.iter().map(|library| format!("-l{library}").into()));
        let portable = [
            // The GPU machine may have an older C++ library than the host compiler's.
            "-Xcompiler=-static-libstdc++,-static-libgcc".to_owned(),
            "-Xlinker=--gc-sections,--exclude-libs=ALL,-Bsymbolic,--strip-all".to_owned(),
            // The old kind of library path outranks LD_LIBRARY_PATH, and so any other runtime.
            format!("-Xlinker=--disable-new-dtags,-rpath,{LIBRARY_PATH_ROOM}"),
        ];
        arguments.extend(portable.map(OsString::from));
        // A call that a swapped runtime lacks must fail here, not on the GPU machine.
        arguments.extend((!self.allow_undefined).then(|| "-Xlinker=--no-undefined".into()));
        arguments.extend(["-ldl", "-lpthread", "-lrt"].map(OsString::from));
        arguments
    }

    fn common(&self, step: Step) -> Vec<OsString> {
        let mut arguments = Vec::new();
        if let Some(compiler) = &self.host_compiler
            && !has_option(&self.flags, &["-ccbin", "--compiler-bindir"])
        {
            arguments.push(joined("-ccbin=", compiler));
        }
        if !group(&self.flags)
            .iter()
            .any(|flag| flag[0].starts_with("-O") || flag[0].starts_with("--optimize"))
        {
            arguments.push("-O2".into());
        }
        arguments
            .extend(["-Xcompiler=-fPIC", "-Wno-deprecated-gpu-targets", REPORT_SPILLS].map(OsString::from));
        arguments.extend(self.targeted_flags(step).into_iter().map(OsString::from));
        arguments
    }

    /// The cell's flags, after those that choose its architectures.
    pub fn targeted_flags(&self, step: Step) -> Vec<String> {
        let mut flags = self.flags.clone();
        if sets_targets(&flags) || sets_rdc(&flags) || self.targets.is_empty() {
            flags.retain(|flag| flag != PTX_ONLY);
        }
        let code = |target @ (Code::Machine(arch) | Code::Ptx(arch)): &Code| {
            if flags.iter().any(|flag| flag == PTX_ONLY) { Code::Ptx(arch.clone()) } else { target.clone() }
        };
        let targets = match &self.targets.iter().map(code).collect::<Vec<_>>()[..] {
            _ if sets_targets(&flags) => Vec::new(),
            [] => Vec::new(),
            // From 12.9 on, -arch with a suffix also compiles without it, which such code may not survive.
            [Code::Machine(arch)] if !arch.ends_with(['a', 'f']) => vec![format!("-arch=sm_{arch}")],
            [Code::Ptx(arch)] => vec![format!("-arch=compute_{arch}")],
            // nvcc refuses -dlto beside -gencode when compiling, and wants it spelled as a target.
            several if step == Step::Compile && has_option(&flags, &LTO_OPTIONS) => {
                flags.retain(|flag| !LTO_OPTIONS.contains(&flag.as_str()));
                if !has_option(&flags, &["-rdc", "--relocatable-device-code"]) {
                    flags.push("-rdc=true".into());
                }
                generate_code(several, "lto")
            }
            several => generate_code(several, "sm"),
        };
        [targets, flags].concat()
    }
}

/// The newest target gets PTX as well, as it would with `-arch`.
fn generate_code(targets: &[Code], machine: &str) -> Vec<String> {
    let mut flags = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let (Code::Machine(arch) | Code::Ptx(arch)) = target;
        if let Code::Machine(_) = target {
            flags.push(format!("-gencode=arch=compute_{arch},code={machine}_{arch}"));
        }
        if matches!(target, Code::Ptx(_)) || index + 1 == targets.len() {
            flags.push(format!("-gencode=arch=compute_{arch},code=compute_{arch}"));
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe(targets: &[Code], flags: &str) -> Recipe {
        let flags = flags.split_whitespace().map(String::from).collect();
        Recipe { targets: targets.to_vec(), flags, ..Recipe::default() }
    }

    fn line(arguments: Vec<OsString>) -> String {
        arguments.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_cells_flags_replace_ours() {
        let hopper = [Code::Machine("90".into())];
        assert!(line(recipe(&hopper, "").compile_arguments()).contains("-O2"));
        let own = line(recipe(&hopper, "-O3 -gencode arch=compute_80,code=sm_80").compile_arguments());
        assert!(!own.contains("-O2") && !own.contains("sm_90"), "{own}");
    }

    #[test]
    fn lto_for_several_targets_is_a_target_when_compiling_and_a_flag_when_linking() {
        let recipe = recipe(&[Code::Machine("80".into()), Code::Machine("90".into())], "-dlto");
        let compile = line(recipe.compile_arguments());
        assert!(compile.contains("code=lto_80") && compile.contains("-rdc=true"), "{compile}");
        assert!(!compile.contains("-dlto"), "{compile}");
        let link = line(recipe.link_arguments(&[]));
        assert!(link.contains("code=sm_80") && link.contains("-dlto"), "{link}");
    }

    #[test]
    fn a_ptx_target_gets_no_machine_code() {
        let compile = line(recipe(&[Code::Ptx("70".into())], "").compile_arguments());
        assert!(compile.contains("-arch=compute_70") && !compile.contains("sm_"), "{compile}");
    }

    #[test]
    fn a_flag_is_not_taken_for_one_that_it_passes_on_or_begins_like() {
        assert!(line(recipe(&[], "-Xptxas -O3").compile_arguments()).contains("-O2"));
        let rdc = ["-ltorch", "-DA=-dlto", "-rdc false", "-rdc true", "-rdc=true", "-lto"];
        assert_eq!(rdc.map(|it| sets_rdc(&recipe(&[], it).flags)), [false, false, false, true, true, true]);
    }

    #[test]
    fn machine_code_is_left_out_on_request_unless_the_flags_need_it() {
        let compile = |flags: &str| line(recipe(&[Code::Machine("90".into())], flags).compile_arguments());
        assert!(compile(PTX_ONLY).ends_with(&format!("-arch=compute_90 {PTX_ONLY}")));
        assert!(compile(&format!("-rdc=true {PTX_ONLY}")).ends_with("-arch=sm_90 -rdc=true"));
    }

    #[test]
    fn flags_keep_their_values() {
        let words = "-Xcompiler|-fPIC|-rdc=true|-I|a b|-Xptxas=-v|-G|--compiler-options|-O2|-O3";
        let groups = group(&Vec::from_iter(words.split('|').map(String::from)));
        let groups = Vec::from_iter(groups.iter().map(|group| group.join(" "))).join("|");
        assert_eq!(groups, "-Xcompiler -fPIC|-rdc=true|-I a b|-Xptxas=-v|-G|--compiler-options -O2|-O3");
    }
}
