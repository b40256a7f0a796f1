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

impl Code {
    fn arch(&self) -> &str {
        match self {
            Self::Machine(arch) | Self::Ptx(arch) => arch,
        }
    }
}

/// A shared CUDA runtime to link in place of the toolkit's static one.
#[derive(Clone, Debug)]
pub struct SharedRuntime {
    /// The folder that holds `libcudart.so`.
    pub folder: PathBuf,
    /// The version as `CUDART_VERSION` gives it, such as 12040 for 12.4.
    pub number: u32,
}

/// All that decides nvcc's arguments for a cell.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub host_compiler: Option<PathBuf>,
    /// The architectures to generate code for, from oldest to newest.
    pub targets: Vec<Code>,
    /// The cell's flags. They come after ours, and replace those that they conflict with.
    pub flags: Vec<String>,
    pub include_folders: Vec<PathBuf>,
    pub runtime: Option<SharedRuntime>,
    pub library_folders: Vec<PathBuf>,
    pub libraries: Vec<String>,
    /// Whether the library may have undefined symbols, which suits one that is only read, and never
    /// loaded.
    pub allow_undefined: bool,
}

/// A placeholder that makes room in the linked file for its real library path, which is written
/// afterwards. That is needed because `$ORIGIN` does not get through every nvcc.
const LIBRARY_PATH_ROOM: &str = "/cuda-compare/library/path/to/be/replaced";

/// Makes ptxas report each kernel's resources, since only ptxas knows how much a kernel spills.
pub const REPORT_SPILLS: &str = "-Xptxas=-v";

/// A flag that asks for PTX and no machine code. It is dropped where the other flags need some.
pub(crate) const PTX_ONLY: &str = "-DCUDA_COMPARE_PTX_ONLY";

/// Stops the device linker from dropping the kernels that nothing launches.
const KEEP_KERNELS: &str = "-Xnvlink=--ignore-host-info";

/// The options of nvcc that choose architectures.
pub const TARGET_OPTIONS: [&str; 6] = [
    "-arch",
    "--gpu-architecture",
    "-gencode",
    "--generate-code",
    "-code",
    "--gpu-code",
];
/// The options of nvcc that turn on link-time optimisation.
pub const LTO_OPTIONS: [&str; 3] = ["-dlto", "--dlink-time-opt", "-lto"];

/// The two runs of nvcc, which need different arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Compile,
    Link,
}

/// Whether the flags choose the architecture themselves.
pub fn sets_targets(flags: &[String]) -> bool {
    has_option(flags, &TARGET_OPTIONS)
}

/// Whether the flags ask for relocatable device code, which link-time optimisation implies. Such a
/// build goes through the device linker, which needs machine code and may drop kernels.
pub fn sets_rdc(flags: &[String]) -> bool {
    const RDC_ON: [&str; 2] = ["-rdc=true", "--relocatable-device-code=true"];
    // Joining with `=` makes `-rdc true` read the same as `-rdc=true`.
    let has_rdc = group(flags)
        .iter()
        .any(|words| RDC_ON.contains(&words.join("=").as_str()));
    has_rdc || has_option(flags, &LTO_OPTIONS)
}

/// The flag, if any, that a build needs beside `flags` if its machine code is only to be inspected,
/// and never run. Such a build launches nothing, so from CUDA 12 on the device linker would drop
/// its kernels.
pub fn keep_kernels(flags: &[String], compiler_major: u32) -> Option<String> {
    if sets_rdc(flags) && compiler_major >= 12 {
        Some(KEEP_KERNELS.into())
    } else {
        None
    }
}

/// The flag that tells the sources which runtime they are linked to. `CUDART_VERSION` describes
/// only the headers.
pub fn linked_runtime(number: u32) -> String {
    format!("-DCUDA_COMPARE_LINKED_RUNTIME={number}")
}

/// Splits a command line into flags, each with its own words, as in `-Xcompiler -fPIC`. So a flag
/// can be looked for or dropped whole, and one that is passed on to another tool is not taken for
/// nvcc's.
pub fn group(words: &[String]) -> Vec<Vec<String>> {
    let mut groups: Vec<Vec<String>> = Vec::new();
    for word in words {
        if let Some(last) = groups.last_mut()
            && (!word.starts_with('-') || awaits_forwarded_flag(last))
        {
            last.push(word.clone());
        } else {
            groups.push(vec![word.clone()]);
        }
    }
    groups
}

/// Whether these words are an option such as `-Xcompiler` or `--ptxas-options` that has no value
/// yet. Its value is a flag for another tool, and so starts with a dash.
fn awaits_forwarded_flag(words: &[String]) -> bool {
    let [option] = words else {
        return false;
    };
    !option.contains('=') && (option.starts_with("-X") || option.ends_with("-options"))
}

/// Whether the flags give nvcc itself any of the named options, with or without a value.
fn has_option(flags: &[String], names: &[&str]) -> bool {
    group(flags).iter().any(|words| {
        let name = words[0].split('=').next().unwrap_or_default();
        names.contains(&name)
    })
}

/// Whether the flags give nvcc itself a level of optimisation.
fn sets_optimisation(flags: &[String]) -> bool {
    group(flags)
        .iter()
        .any(|words| words[0].starts_with("-O") || words[0].starts_with("--optimize"))
}

/// An option and a path as one argument, such as `-Iinclude`.
fn path_argument(option: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(option);
    argument.push(path);
    argument
}

impl Recipe {
    /// nvcc's arguments for compiling a source file, apart from `-c`, the file and the output.
    pub fn compile_arguments(&self) -> Vec<OsString> {
        let mut arguments = self.common_arguments(Step::Compile);
        for folder in &self.include_folders {
            arguments.push(path_argument("-I", folder));
        }
        // A macro tells the source which runtime it will be linked to, which may not be its
        // headers'.
        if let Some(runtime) = &self.runtime {
            arguments.push(linked_runtime(runtime.number).into());
        }
        arguments
    }

    /// The one further argument for compiling the shim, through which the cell can say which flags
    /// built it. They are in hexadecimal, which survives nvcc's handling of `-D`.
    pub fn shim_argument(&self) -> OsString {
        let flags_hex = hex::encode(self.flags.join(" "));
        format!("-DCUDA_COMPARE_FLAGS_HEX=x{flags_hex}").into()
    }

    /// nvcc's arguments for linking the objects into a shared library, apart from the output. The
    /// library is carried to a GPU machine and loaded beside those of other toolkits, so it must
    /// bring its own C++ library and find its own runtime.
    pub fn link_arguments(&self, objects: &[PathBuf]) -> Vec<OsString> {
        // The objects come first, because a library that is named among the flags resolves only
        // what came before it.
        let mut arguments: Vec<OsString> = objects.iter().map(OsString::from).collect();
        arguments.extend(self.common_arguments(Step::Link));
        arguments.push("-shared".into());
        if let Some(runtime) = &self.runtime {
            if !has_option(&self.flags, &["-cudart", "--cudart"]) {
                arguments.push("-cudart=shared".into());
            }
            arguments.push(path_argument("-L", &runtime.folder));
        }
        for folder in &self.library_folders {
            arguments.push(path_argument("-L", folder));
        }
        for library in &self.libraries {
            arguments.push(format!("-l{library}").into());
        }
        // The GPU machine may have an older C++ library than the host compiler's.
        arguments.push("-Xcompiler=-static-libstdc++,-static-libgcc".into());
        // What is linked in stays private, so that libraries in one process do not share symbols.
        arguments.push("-Xlinker=--gc-sections,--exclude-libs=ALL,-Bsymbolic,--strip-all".into());
        // The old kind of library path, RPATH, outranks LD_LIBRARY_PATH, and so any other runtime.
        arguments.push(format!("-Xlinker=--disable-new-dtags,-rpath,{LIBRARY_PATH_ROOM}").into());
        if !self.allow_undefined {
            // A call that a swapped runtime lacks must fail here, not on the GPU machine.
            arguments.push("-Xlinker=--no-undefined".into());
        }
        arguments.extend(["-ldl", "-lpthread", "-lrt"].map(OsString::from));
        arguments
    }

    /// The arguments that both compiling and linking need: our defaults, and then the cell's flags.
    /// A default is left out if those flags set the same thing.
    fn common_arguments(&self, step: Step) -> Vec<OsString> {
        let mut arguments = Vec::new();
        if let Some(compiler) = &self.host_compiler
            && !has_option(&self.flags, &["-ccbin", "--compiler-bindir"])
        {
            arguments.push(path_argument("-ccbin=", compiler));
        }
        if !sets_optimisation(&self.flags) {
            arguments.push("-O2".into());
        }
        arguments.push("-Xcompiler=-fPIC".into());
        arguments.push("-Wno-deprecated-gpu-targets".into());
        arguments.push(REPORT_SPILLS.into());
        arguments.extend(self.targeted_flags(step).into_iter().map(OsString::from));
        arguments
    }

    /// The flags that choose the recipe's architectures, followed by the cell's own flags. If those
    /// choose the architectures themselves, nothing is put before them. A request for PTX alone,
    /// which the probes of just-in-time compiling make, is dropped where the flags need machine
    /// code.
    pub fn targeted_flags(&self, step: Step) -> Vec<String> {
        let mut flags = self.flags.clone();
        if sets_targets(&flags) || sets_rdc(&flags) || self.targets.is_empty() {
            flags.retain(|flag| flag != PTX_ONLY);
        }
        if sets_targets(&flags) || self.targets.is_empty() {
            return flags;
        }
        let mut targets = self.targets.clone();
        if flags.iter().any(|flag| flag == PTX_ONLY) {
            for target in &mut targets {
                *target = Code::Ptx(target.arch().to_owned());
            }
        }

        let target_flags = if let Some(flag) = arch_flag(&targets) {
            vec![flag]
        } else if step == Step::Compile && has_option(&flags, &LTO_OPTIONS) {
            // When compiling, nvcc refuses -dlto beside -gencode, and wants it spelled as a target.
            flags.retain(|flag| !LTO_OPTIONS.contains(&flag.as_str()));
            if !has_option(&flags, &["-rdc", "--relocatable-device-code"]) {
                flags.push("-rdc=true".into());
            }
            gencode_flags(&targets, "lto")
        } else {
            gencode_flags(&targets, "sm")
        };
        [target_flags, flags].concat()
    }
}

/// The one `-arch` flag that asks for these targets, or `None` if they need `-gencode`.
fn arch_flag(targets: &[Code]) -> Option<String> {
    match targets {
        // From 12.9 on, -arch with a suffix also compiles without the suffix, which code that needs
        // it may not survive.
        [Code::Machine(arch)] if !arch.ends_with(['a', 'f']) => Some(format!("-arch=sm_{arch}")),
        [Code::Ptx(arch)] => Some(format!("-arch=compute_{arch}")),
        _ => None,
    }
}

/// The `-gencode` flags for these targets. `code_prefix` is `sm` for machine code, or `lto` for the
/// input of link-time optimisation. The newest target gets PTX as well, as it would with `-arch`.
fn gencode_flags(targets: &[Code], code_prefix: &str) -> Vec<String> {
    let mut flags = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let arch = target.arch();
        let is_ptx_only = matches!(target, Code::Ptx(_));
        let is_newest = index + 1 == targets.len();
        if !is_ptx_only {
            flags.push(format!(
                "-gencode=arch=compute_{arch},code={code_prefix}_{arch}"
            ));
        }
        if is_ptx_only || is_newest {
            flags.push(format!("-gencode=arch=compute_{arch},code=compute_{arch}"));
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nvcc settings of a build with only these targets and these flags, whose command lines
    /// the tests check.
    fn recipe(targets: &[Code], flags: &str) -> Recipe {
        let flags = flags.split_whitespace().map(String::from).collect();
        Recipe {
            targets: targets.to_vec(),
            flags,
            ..Recipe::default()
        }
    }

    fn command_line(arguments: Vec<OsString>) -> String {
        arguments.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_cells_flags_replace_ours() {
        let hopper = [Code::Machine("90".into())];
        assert!(command_line(recipe(&hopper, "").compile_arguments()).contains("-O2"));
        let own = command_line(
            recipe(&hopper, "-O3 -gencode arch=compute_80,code=sm_80").compile_arguments(),
        );
        assert!(!own.contains("-O2") && !own.contains("sm_90"), "{own}");
    }

    #[test]
    fn lto_for_several_targets_is_a_target_when_compiling_and_a_flag_when_linking() {
        let recipe = recipe(
            &[Code::Machine("80".into()), Code::Machine("90".into())],
            "-dlto",
        );
        let compile = command_line(recipe.compile_arguments());
        assert!(
            compile.contains("code=lto_80") && compile.contains("-rdc=true"),
            "{compile}"
        );
        assert!(!compile.contains("-dlto"), "{compile}");
        let link = command_line(recipe.link_arguments(&[]));
        assert!(
            link.contains("code=sm_80") && link.contains("-dlto"),
            "{link}"
        );
    }

    #[test]
    fn a_ptx_target_gets_no_machine_code() {
        let compile = command_line(recipe(&[Code::Ptx("70".into())], "").compile_arguments());
        assert!(
            compile.contains("-arch=compute_70") && !compile.contains("sm_"),
            "{compile}"
        );
    }

    #[test]
    fn a_flag_is_not_taken_for_one_that_it_passes_on_or_begins_like() {
        assert!(command_line(recipe(&[], "-Xptxas -O3").compile_arguments()).contains("-O2"));
        for flags in ["-ltorch", "-DA=-dlto", "-rdc false"] {
            assert!(!sets_rdc(&recipe(&[], flags).flags), "{flags}");
        }
        for flags in ["-rdc true", "-rdc=true", "-lto"] {
            assert!(sets_rdc(&recipe(&[], flags).flags), "{flags}");
        }
    }

    #[test]
    fn machine_code_is_left_out_on_request_unless_the_flags_need_it() {
        let compile = |flags: &str| {
            command_line(recipe(&[Code::Machine("90".into())], flags).compile_arguments())
        };
        assert!(compile(PTX_ONLY).ends_with(&format!("-arch=compute_90 {PTX_ONLY}")));
        assert!(compile(&format!("-rdc=true {PTX_ONLY}")).ends_with("-arch=sm_90 -rdc=true"));
    }

    #[test]
    fn flags_keep_their_values() {
        let words = "-Xcompiler|-fPIC|-rdc=true|-I|a b|-Xptxas=-v|-G|--compiler-options|-O2|-O3";
        let words: Vec<String> = words.split('|').map(String::from).collect();
        let flags: Vec<String> = group(&words).iter().map(|words| words.join(" ")).collect();
        assert_eq!(
            flags.join("|"),
            "-Xcompiler -fPIC|-rdc=true|-I a b|-Xptxas=-v|-G|--compiler-options -O2|-O3"
        );
    }
}
