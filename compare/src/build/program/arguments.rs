//! What a cell changes in one of a project's own calls of nvcc: as little as it can. Nothing here does I/O.

use std::path::PathBuf;
use std::sync::LazyLock;

use cuda_shim::recipe::{self, LTO_OPTIONS, TARGET_OPTIONS};
use itertools::Itertools;
use model::cuda::{Arch, Target, runs_on};
use regex::Regex;
use serde::{Deserialize, Serialize};

const HOST_OPTIONS: [&str; 2] = ["-ccbin", "--compiler-bindir"];
const RUNTIME_OPTIONS: [&str; 2] = ["-cudart", "--cudart"];
const RELOCATABLE: [&str; 4] = ["-dc", "--device-c", "-rdc", "--relocatable-device-code"];
/// These leave a file for the driver to compile, whatever the GPU.
const PORTABLE_OUTPUTS: [&str; 4] = ["-ptx", "--ptx", "-optix-ir", "--optix-ir"];
const SINGLE_OUTPUTS: [&str; 2] = ["-cubin", "--cubin"];
const COMPILING: [&str; 9] = ["-c", "--compile", "-dc", "--device-c", "-dw", "--device-w", "-E", "-M", "-MM"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wishes {
    pub targets: Vec<Target>,
    /// Set where no GPU and no `arch` chose them.
    pub any_target_will_do: bool,
    /// Whether machine code is to have its PTX beside it.
    pub keeps_ptx: bool,
    /// The architectures that the toolkit knows.
    pub supported: Vec<u32>,
    pub flags: Vec<String>,
    /// For a project that names none.
    pub host_compiler: Option<PathBuf>,
    /// Whether that also takes the place of the project's.
    pub host_is_named: bool,
    /// The folder of a runtime that is not the toolkit's own.
    pub runtime: Option<PathBuf>,
}

/// What the cell did to a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// Those of the project's architectures that the toolkit does not know.
    pub rejected: Vec<String>,
    pub dropped: Vec<String>,
    pub added: Vec<String>,
    pub replaced_host: Option<String>,
}

/// One piece of code to generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Code {
    /// `sm`, `lto` or `compute`.
    kind: &'static str,
    arch: Arch,
    source: Arch,
}

impl Code {
    fn is_ptx(&self) -> bool {
        self.kind == "compute"
    }

    fn flag(&self) -> String {
        format!("-gencode=arch=compute_{},code={}_{}", bare(self.source), self.kind, bare(self.arch))
    }
}

fn bare(arch: Arch) -> String {
    arch.to_string().replace("sm_", "")
}

/// What `-o` names.
pub fn output(words: &[String]) -> Option<String> {
    take(&mut words.to_vec(), &["-o", "--output-file"]).pop().map(|(_, path)| path)
}

pub fn only_compiles(words: &[String]) -> bool {
    [&COMPILING[..], &SINGLE_OUTPUTS, &PORTABLE_OUTPUTS].iter().any(|options| has(words, options))
}

fn has(words: &[String], options: &[&str]) -> bool {
    words.iter().any(|word| options.contains(&word.split('=').next().unwrap_or_default()))
}

/// Takes these options out of `words`, and returns each with its value.
fn take(words: &mut Vec<String>, options: &[&str]) -> Vec<(String, String)> {
    let (mut taken, mut rest) = (Vec::new(), std::mem::take(words).into_iter());
    while let Some(word) = rest.next() {
        let (option, value) = word.split_once('=').map_or((&*word, None), |(it, value)| (it, Some(value)));
        if options.contains(&option) {
            taken.push((option.into(), value.map(String::from).or_else(|| rest.next()).unwrap_or_default()));
        } else {
            // What follows -Xptxas and its like is another program's.
            let passed_on = (value.is_none() && word.starts_with("-X")).then(|| rest.next()).flatten();
            words.extend([word].into_iter().chain(passed_on));
        }
    }
    taken
}

/// `native`, `all` and `all-major` name none.
fn codes_of(options: &[(String, String)]) -> Vec<Code> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(sm|lto|compute)_(\d+[af]?)").expect("the pattern is valid"));
    let names = |text: &str| {
        let kind = |found: &str| ["sm", "lto", "compute"].into_iter().find(|it| *it == found);
        NAME.captures_iter(text)
            .filter_map(|it| Some((kind(&it[1])?, it[2].parse::<Arch>().ok()?)))
            .collect_vec()
    };
    let values = |wanted: &'static [&str]| {
        options.iter().filter(move |(option, _)| wanted.contains(&&**option)).map(|(_, value)| value)
    };
    let mut codes = Vec::new();
    for value in values(&["-gencode", "--generate-code"]) {
        let (before, after) = value.split_once("arch=").unwrap_or_default();
        let (source, after) = after.split_once(',').unwrap_or((after, ""));
        let Some(&(_, source)) = names(source).first() else { continue };
        let all = names(before).into_iter().chain(names(after));
        codes.extend(all.map(|(kind, arch)| Code { kind, arch, source }));
    }
    let listed = values(&["-code", "--gpu-code"]).flat_map(|value| names(value)).collect_vec();
    if let Some((kind, source)) =
        values(&["-arch", "--gpu-architecture"]).next_back().and_then(|it| names(it).pop())
    {
        let all = if listed.is_empty() { vec![(kind, source), ("compute", source)] } else { listed };
        codes.extend(all.into_iter().map(|(kind, arch)| Code { kind, arch, source }));
    }
    codes.into_iter().unique().collect()
}

impl Wishes {
    pub fn rewrite(&self, mut words: Vec<String>) -> (Vec<String>, Changes) {
        let mut changes = Changes::default();
        if let Some(host) = &self.host_compiler {
            if self.host_is_named {
                let theirs = take(&mut words, &HOST_OPTIONS).pop().map(|(_, name)| name);
                changes.replaced_host = theirs.filter(|name| host != name);
            }
            if !has(&words, &HOST_OPTIONS) && !has(&self.flags, &HOST_OPTIONS) {
                words.push(format!("-ccbin={}", host.display()));
            }
        }
        if has(&self.flags, &HOST_OPTIONS) {
            take(&mut words, &HOST_OPTIONS);
        }
        if let Some(folder) = &self.runtime {
            take(&mut words, &RUNTIME_OPTIONS);
            words.extend(["-cudart=shared".into(), format!("-L{}", folder.display())]);
        }
        words.push(recipe::REPORT_SPILLS.into());
        if recipe::sets_targets(&self.flags) {
            take(&mut words, &TARGET_OPTIONS);
            return ([words, self.flags.clone()].concat(), changes);
        }
        words.extend_from_slice(&self.flags);
        (self.retarget(words, &mut changes), changes)
    }

    fn knows(&self, code: &Code) -> bool {
        self.supported.is_empty() || [code.arch, code.source].iter().all(|it| self.supported.contains(&it.sm))
    }

    fn retarget(&self, original: Vec<String>, changes: &mut Changes) -> Vec<String> {
        let mut words = original.clone();
        let named = codes_of(&take(&mut words, &TARGET_OPTIONS));
        let unknown = named.iter().filter(|it| !self.knows(it));
        let rejected = unknown.map(|it| match self.knows(&Code { arch: it.source, ..*it }) {
            true => it.arch.to_string(),
            false => format!("compute_{}", bare(it.source)),
        });
        changes.rejected = rejected.unique().collect();
        if has(&words, &PORTABLE_OUTPUTS) && !named.is_empty() && changes.rejected.is_empty() {
            return original;
        }
        let mut codes = self.choose(&named);
        if has(&words, &SINGLE_OUTPUTS) || has(&words, &PORTABLE_OUTPUTS) {
            let last = codes.last().map(|it| it.arch);
            codes.retain(|code| Some(code.arch) == last);
            // nvcc makes one such file, and refuses to be asked for PTX beside a cubin.
            let wants_ptx = has(&words, &PORTABLE_OUTPUTS);
            if codes != named && codes.iter().any(|code| code.is_ptx() == wants_ptx) {
                codes.retain(|code| code.is_ptx() == wants_ptx);
            }
        } else if self.keeps_ptx {
            let machine = codes.iter().filter(|it| it.kind == "sm" && it.arch == it.source);
            let ptx = machine.map(|it| Code { kind: "compute", ..*it }).filter(|it| !codes.contains(it));
            codes.extend(ptx.collect_vec());
        }
        let labels = |codes: &[Code]| {
            let label = |code: &Code| match codes.iter().any(|it| it.arch == code.arch && !it.is_ptx()) {
                true => code.arch.to_string(),
                false => format!("compute_{}", bare(code.arch)),
            };
            codes.iter().map(label).unique().collect_vec()
        };
        let (before, after) = (labels(&named), labels(&codes));
        changes.dropped = before.iter().filter(|it| !after.contains(it)).cloned().collect();
        changes.added = after.iter().filter(|it| !before.contains(it)).cloned().collect();

        let is_lto = has(&words, &LTO_OPTIONS);
        if codes == named && !has(&self.flags, &LTO_OPTIONS) {
            return original;
        }
        // From 12.9 on, -arch with a suffix also compiles without it, which such code may not survive.
        let fits_arch = |arch: Arch| match arch.suffix {
            None => is_lto || named.is_empty(),
            Some(_) => is_lto && !has(&words, &COMPILING),
        };
        match codes.iter().flat_map(|it| [it.arch, it.source]).all_equal_value() {
            Ok(arch) if fits_arch(arch) && codes.iter().any(|it| it.kind == "sm") => {
                return [words, vec![format!("-arch={arch}")]].concat();
            }
            // nvcc refuses -dlto beside -gencode when compiling, and wants it spelled as a target.
            _ if is_lto && has(&words, &COMPILING) => {
                words.retain(|word| !LTO_OPTIONS.contains(&word.as_str()));
                words.extend((!has(&words, &RELOCATABLE)).then(|| "-rdc=true".into()));
                codes.iter_mut().filter(|it| it.kind == "sm").for_each(|it| it.kind = "lto");
            }
            _ => {}
        }
        words.into_iter().chain(codes.iter().map(Code::flag).unique()).collect()
    }

    /// Of the project's code, what the driver would pick for each target. A target with none gets its own.
    fn choose(&self, named: &[Code]) -> Vec<Code> {
        let best_for = |target: &Target| {
            let Target::MachineCode(gpu) = *target else { return None };
            let fits = |it: &&Code| {
                !it.is_ptx()
                    && self.knows(it)
                    && runs_on(it.arch, gpu.sm)
                    && (gpu.suffix.is_none() || it.arch == gpu)
            };
            named.iter().filter(fits).map(|it| it.arch.sm).max()
        };
        let kept = self.targets.iter().filter_map(best_for).collect_vec();
        let mut codes =
            named.iter().filter(|it| kept.contains(&it.arch.sm) && self.knows(it)).copied().collect_vec();
        if self.any_target_will_do && !codes.is_empty() {
            return codes;
        }
        let machine = if named.iter().any(|it| it.kind == "lto") { "lto" } else { "sm" };
        for target in self.targets.iter().filter(|it| best_for(it).is_none()) {
            let code = |kind, arch| Code { kind, arch, source: arch };
            match *target {
                Target::MachineCode(arch) => {
                    codes.push(code(machine, arch));
                    codes.extend((self.targets.last() == Some(target)).then(|| code("compute", arch)));
                }
                Target::Ptx(sm) => codes.push(code("compute", Arch { sm, suffix: None })),
            }
        }
        codes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wishes(targets: &str, flags: &str) -> Wishes {
        Wishes {
            targets: targets.split(' ').map(|it| it.parse().unwrap()).collect(),
            supported: vec![75, 80, 86, 89, 90, 100],
            flags: flags.split_whitespace().map(String::from).collect(),
            ..Wishes::default()
        }
    }

    fn rewritten(wishes: &Wishes, line: &str) -> (String, Changes) {
        let (words, changes) = wishes.rewrite(line.split_whitespace().map(String::from).collect());
        (words.iter().filter(|it| *it != recipe::REPORT_SPILLS).join(" "), changes)
    }

    #[test]
    fn a_call_that_has_code_for_the_target_is_left_as_it_is() {
        for (target, line) in [
            ("sm_90", "-gencode arch=compute_90a,code=sm_90a w.cu"),
            ("sm_90", "-dc -dlto -arch=sm_90 a.cu"),
            ("sm_90", "--generate-code=arch=compute_90,code=[lto_90] -rdc=true -c a.cu"),
            ("sm_90", "-ccbin mpicxx -cudart shared -arch compute_80 -code sm_90"),
            ("sm_86", "-arch=sm_80"),
            ("sm_90", "-ptx -arch=compute_75"),
        ] {
            let (words, changes) = rewritten(&wishes(target, ""), line);
            assert_eq!(words, line);
            assert!(changes.dropped.is_empty() && changes.added.is_empty(), "{line}: {changes:?}");
        }
    }

    #[test]
    fn other_architectures_are_dropped_and_a_missing_one_is_added() {
        let sm_90 = "-gencode=arch=compute_90,code=sm_90";
        let with_ptx = format!("{sm_90} -gencode=arch=compute_90,code=compute_90");
        for (flags, line, expected) in [
            ("", "a.cu", "a.cu -arch=sm_90"),
            ("", "-arch=native a.cu", "a.cu -arch=sm_90"),
            ("", "-arch sm_80", &with_ptx),
            ("", "-arch=compute_90", &with_ptx),
            ("", "-cubin -arch=sm_80", "-cubin -gencode=arch=compute_90,code=sm_90"),
            ("", "-gencode arch=compute_80,code=sm_80 -gencode code=sm_90,arch=compute_90", sm_90),
            ("", "-dc -dlto -arch=sm_80", "-dc -dlto -arch=sm_90"),
            (
                "-dlto",
                "-c -gencode arch=compute_90a,code=sm_90a",
                "-c -rdc=true -gencode=arch=compute_90a,code=lto_90a",
            ),
            ("-arch=sm_75", "-arch=sm_90 -O3", "-O3 -arch=sm_75"),
            ("", "-Xptxas -arch=sm_80", "-Xptxas -arch=sm_80 -arch=sm_90"),
        ] {
            assert_eq!(rewritten(&wishes("sm_90", flags), line).0, expected);
        }
    }

    #[test]
    fn an_architecture_that_the_toolkit_lacks_is_named_and_left_out() {
        let line = "-gencode arch=compute_70,code=\"sm_70,compute_70\" -gencode arch=compute_90,code=sm_90";
        let (words, changes) = rewritten(&wishes("sm_90", ""), line);
        assert_eq!(words, "-gencode=arch=compute_90,code=sm_90");
        assert_eq!((changes.rejected, changes.dropped), (vec!["compute_70".into()], vec!["sm_70".into()]));
    }

    #[test]
    fn for_remedies_machine_code_gets_its_ptx() {
        let wishes = Wishes { keeps_ptx: true, ..wishes("sm_90", "") };
        assert_eq!(rewritten(&wishes, "-arch=sm_90").0, "-arch=sm_90");
        let (words, _) = rewritten(&wishes, "-gencode arch=compute_90a,code=sm_90a");
        assert_eq!(words, "-gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90a,code=compute_90a");
    }

    #[test]
    fn with_no_gpu_in_mind_the_projects_own_choice_is_enough() {
        let asked = wishes("sm_80 sm_90", "");
        let guessed = Wishes { any_target_will_do: true, ..asked.clone() };
        assert_eq!(rewritten(&guessed, "-arch=sm_90a").0, "-arch=sm_90a");
        assert_eq!(rewritten(&asked, "-arch=sm_90a").1.added, ["sm_80"]);
        let (words, _) = rewritten(&guessed, "-dc -dlto");
        assert!(words.contains("code=lto_80") && words.contains("code=lto_90") && !words.contains("-dlto"));
    }

    #[test]
    fn only_a_host_compiler_that_the_matrix_names_replaces_the_projects() {
        let fetched = Wishes { host_compiler: Some("/g++".into()), ..wishes("sm_90", "") };
        assert_eq!(rewritten(&fetched, "-arch=sm_90").0, "-arch=sm_90 -ccbin=/g++");
        assert_eq!(rewritten(&fetched, "-ccbin mpicxx -arch=sm_90").0, "-ccbin mpicxx -arch=sm_90");
        let (words, changes) =
            rewritten(&Wishes { host_is_named: true, ..fetched }, "-ccbin mpicxx -arch=sm_90");
        assert_eq!((&*words, changes.replaced_host.as_deref()), ("-arch=sm_90 -ccbin=/g++", Some("mpicxx")));
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn every_target_gets_code_that_the_toolkit_knows_and_other_words_stay(
            words in prop::collection::vec(
                "-arch=(sm|compute)_(35|70|80|86|90a?)|-gencode=arch=compute_(70|80|90),code=(sm|lto)_90|-O3|[a-c]\\.cu",
                0..6,
            ),
            targets in "sm_75|sm_86|sm_90|sm_80 sm_90|sm_90a",
        ) {
            let wishes = wishes(&targets, "");
            let (mut before, (mut after, _)) = (words.clone(), wishes.rewrite(words));
            take(&mut before, &TARGET_OPTIONS);
            let codes = codes_of(&take(&mut after, &TARGET_OPTIONS));
            prop_assert_eq!(&after[..after.len() - 1], before);
            prop_assert!(codes.iter().all(|it| wishes.knows(it)), "{:?}", codes);
            for gpu in targets.split(' ').map(|it| it.parse::<Arch>().unwrap()) {
                prop_assert!(codes.iter().any(|it| !it.is_ptx() && runs_on(it.arch, gpu.sm)), "{:?}", codes);
            }
        }
    }
}
