//! Kernel names that people can read, and that are the same in every build of one source.

use std::collections::HashMap;
use std::sync::LazyLock;

use cpp_demangle::{ParseOptions, Symbol};
use itertools::Itertools;
use regex::Regex;
use wildmatch::WildMatch;

/// The demangler's own limit is too low for Thrust's iterators.
const NESTING_LIMIT: u32 = 256;
const LONGEST_NAME: usize = 1_000_000;
/// Template arguments wider than this are elided in tables.
const SHORT_ARGUMENTS: usize = 32;
const ANONYMOUS: &str = "(anonymous namespace)::";

/// Namespaces named after the source's path, or after a library's version and the architectures.
static BUILD_NAMESPACES: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"_INTERNAL_\w+|(?:CUB|THRUST)_\d{6}_\w+|_V_\d+(?:_\w+)?";
    Regex::new(&format!(r"\b(?:{names})::|\b(std::)__\d+::|\b(cuda::)__\d+::")).expect("a valid pattern")
});
/// The same, as they start inside a mangled name: a length, then the identifier.
static MANGLED_BUILD_NAMESPACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9]{2,3})(?:_GLOBAL__N_|_INTERNAL_|(?:CUB|THRUST|_V)_[0-9])").expect("a valid pattern")
});

/// Demangled, without all that depends on the toolkit, the build folder or `-rdc`.
pub fn readable(mangled: &str) -> String {
    let symbol = without_static_prefix(mangled);
    match demangle(symbol) {
        Some(name) => BUILD_NAMESPACES.replace_all(&name, "$1$2").into_owned(),
        None => without_build_namespaces(symbol),
    }
}

fn demangle(symbol: &str) -> Option<String> {
    // The demangler would also take `f`, a fine name for a C kernel, as the type float.
    symbol.starts_with("_Z").then_some(())?;
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(NESTING_LIMIT));
    let options = cpp_demangle::DemangleOptions::new().recursion_limit(NESTING_LIMIT);
    let mut name = Bounded(String::new());
    parsed.ok()?.structured_demangle(&mut name, &options).ok().map(|()| name.0)
}

/// Each substitution in a mangled name can double its length.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// Under `-rdc`, a symbol with internal linkage becomes `__nv_static_<length>_<file>_<symbol>`.
fn without_static_prefix(mangled: &str) -> &str {
    let inner = || {
        let (length, rest) = mangled.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse::<usize>().ok()?..)?.strip_prefix('_')
    };
    inner().unwrap_or(mangled)
}

/// For a name that cannot be demangled, which should still match between builds.
fn without_build_namespaces(mut symbol: &str) -> String {
    let mut kept = String::new();
    while let Some(length) = MANGLED_BUILD_NAMESPACE.captures(symbol).and_then(|found| found.get(1)) {
        let end = length.end() + length.as_str().parse().unwrap_or(0);
        let Some(rest) = symbol.get(end..) else { break };
        kept.push_str(&symbol[..length.start()]);
        symbol = rest;
    }
    kept + symbol
}

/// The characters that are outside all brackets, with outermost opening ones, and their places.
fn outermost(name: &str) -> impl Iterator<Item = (usize, char)> {
    let mut open = Vec::new();
    name.char_indices().filter(move |&(_, letter)| {
        let outside = open.is_empty();
        match (letter, open.last()) {
            // Inside parentheses, `<` and `>` may be operators.
            ('<', Some('(')) => {}
            ('<' | '(' | '{', _) => open.push(letter),
            ('>', Some('<')) | (')', Some('(')) | ('}', Some('{')) => drop(open.pop()),
            _ => {}
        }
        outside
    })
}

/// A name in parts: `void ns::advect<float>(float*)` is `ns::advect`, and `<float>`.
fn parts(name: &str) -> (&str, &str) {
    let parameters = outermost(name).filter(|(_, letter)| *letter == '(').last();
    let name = parameters.map_or(name, |(place, _)| &name[..place]);
    let is_return_type =
        |&(place, letter): &(usize, char)| letter == ' ' && !name[..place].ends_with("operator");
    let name = outermost(name).filter(is_return_type).last().map_or(name, |(place, _)| &name[place + 1..]);
    match outermost(name).last() {
        Some((place, '<')) if name.ends_with('>') => name.split_at(place),
        _ => (name, ""),
    }
}

/// For tables: no return type or parameters, and long template arguments elided.
pub fn short(readable: &str) -> String {
    shortened(readable, SHORT_ARGUMENTS)
}

/// For each, its [`short`] name, or where others have that too, one that tells them apart.
pub fn distinct<'a>(readable: impl IntoIterator<Item = &'a String>) -> HashMap<&'a String, String> {
    let mut names = HashMap::new();
    for (short, namesakes) in readable.into_iter().unique().into_group_map_by(|it| short(it)) {
        let words = |name: &'a String| {
            name.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
        };
        let counts = namesakes.iter().map(|it| words(it).counts()).collect_vec();
        let are_long_enough = namesakes.iter().map(|it| longer(it)).all_unique();
        for (name, own) in namesakes.iter().zip(&counts) {
            let is_telling = |word: &&str| counts.iter().any(|other| other.get(word) < own.get(word));
            let telling = words(name).filter(is_telling).unique().take(3).map(|it| format!("{it} ")).join("");
            let telling = if telling.len() > SHORT_ARGUMENTS { "" } else { &telling };
            let told = match namesakes.len() {
                1 => short.clone(),
                _ if are_long_enough => longer(name),
                _ => format!("{short} ({telling}{})", tag(name)),
            };
            names.insert(*name, told);
        }
    }
    names
}

fn tag(readable: &str) -> String {
    format!("~{}", &crate::files::digest([readable])[..4])
}

/// Splits off the mark that tells kernels of one name apart, as in `step [solver]`.
pub fn without_twin(label: &str) -> (&str, Option<&str>) {
    let marked = label.strip_suffix(']').and_then(|it| it.rsplit_once(" ["));
    marked.map_or((label, None), |(name, twin)| (name, Some(twin)))
}

/// For an instance of a template whose [`short`] name others have too.
fn longer(readable: &str) -> String {
    shortened(readable, 3 * SHORT_ARGUMENTS)
}

fn shortened(readable: &str, room_for_arguments: usize) -> String {
    static CAST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\((?:unsigned |int|long ?|short|char)+\)(-?\d)").expect("a valid pattern")
    });
    let name = CAST.replace_all(readable, "$1").replace(ANONYMOUS, "");
    match parts(&name) {
        ("", _) => readable.to_owned(),
        (function, arguments) if arguments.chars().count() > room_for_arguments => {
            format!("{function}<{}>", lambda_among(arguments).unwrap_or("…".into()))
        }
        (function, arguments) => format!("{function}{}", arguments.replace(" >", ">")),
    }
}

/// "lambda in triad": often all that tells the instances of a generic kernel apart.
fn lambda_among(arguments: &str) -> Option<String> {
    static LAMBDA: LazyLock<Regex> = LazyLock::new(|| {
        let function = r"(\w+)(?:<[^()]*>)?(?:\([^{}]*\))?(?: const)?";
        Regex::new(&format!(r"{function}::\{{lambda[^{{}}]*#(\d+)\}}")).expect("a valid pattern")
    });
    let (_, [function, number]) = LAMBDA.captures(arguments)?.extract();
    Some(if number == "1" {
        format!("lambda in {function}")
    } else {
        format!("lambda {number} in {function}")
    })
}

/// Whether it is one of the compiler's own functions that usual inputs do not reach.
pub fn is_for_rare_inputs(function: &str) -> bool {
    let rare = [
        "slowpath",
        "mediumpath",
        "f64_full",
        "_div_u64",
        "_div_s64",
        "_rem_u64",
        "_rem_s64",
        "__assertfail",
    ];
    function.contains("__") && rare.iter().any(|part| function.contains(part))
}

/// The library that a kernel is known to be from, going by its name alone.
pub fn library(kernel: &str) -> Option<&'static str> {
    let signs: [(&str, &[&str]); 5] = [
        ("PyTorch", &["at::", "pytorch_flash", "fmha_cutlass"]),
        (
            "cuDNN",
            &[
                "cudnn",
                "fprop",
                "dgrad",
                "wgrad",
                "implicit_convolve",
                "winograd",
                "nchwToNhwc",
                "nhwcToNchw",
            ],
        ),
        (
            "cuBLAS",
            &[
                "cublas",
                "nvjet",
                "xmma_gemm",
                "cutlass_80",
                "_sgemm_",
                "_gemm_bf16",
                "gemv2",
                "gemvx",
                "splitKreduce",
            ],
        ),
        ("NCCL", &["ncclDevKernel", "ncclKernel"]),
        ("cuFFT", &["regular_fft", "vector_fft"]),
    ];
    signs.into_iter().find(|(_, signs)| signs.iter().any(|it| kernel.contains(it))).map(|it| it.0)
}

/// The function's own name, and its template arguments.
pub fn unqualified(readable: &str) -> (String, String) {
    let name = readable.replace(ANONYMOUS, "");
    let (function, arguments) = parts(&name);
    let start =
        outermost(function).filter(|(_, letter)| *letter == ':').last().map_or(0, |(place, _)| place + 1);
    (function[start..].to_owned(), arguments.to_owned())
}

/// Those whose readable, short, distinct or bare name is `pattern`; if there are none, those that it matches
/// as a glob. Names come first because they hold asterisks of their own.
pub fn select<T>(items: Vec<T>, pattern: &str, name: impl Fn(&T) -> &String) -> Vec<T> {
    let spellings = |name: &String| {
        let (bare, arguments) = unqualified(name);
        [name.clone(), short(name), longer(name), format!("{bare}{arguments}"), bare]
    };
    let wanted = readable(pattern);
    let is_tagged =
        |name: &String| pattern.ends_with(&format!("{})", tag(name))) && pattern.starts_with(&short(name));
    let (exact, others): (Vec<T>, Vec<T>) =
        items.into_iter().partition(|it| spellings(name(it)).contains(&wanted) || is_tagged(name(it)));
    if !exact.is_empty() {
        return exact;
    }
    let glob = WildMatch::new(pattern);
    others
        .into_iter()
        .filter(|it| spellings(name(it)).iter().any(|spelling| glob.matches(spelling)))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_that_doubles_with_each_parameter_stays_mangled() {
        let doubling = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|id| format!("S_IS{id}_S{id}_E"));
        let symbol = format!("_Z1f1AIiiES_IS0_S0_E{}", doubling.collect::<String>());
        assert_eq!(readable(&symbol), symbol);
    }

    #[test]
    fn the_toolkit_the_folder_and_rdc_leave_no_trace() {
        let anonymous = [
            "_ZN58_GLOBAL__N__37_tmpxft_00001357_00000000_13_a_cpp1_ii_plain4anonEPf",
            "_ZN33_GLOBAL__N__6a2fb822_4_a_cu_plain4anonEPf",
            "__nv_static_22__6a2fb822_4_a_cu_plain__ZN33_GLOBAL__N__6a2fb822_4_a_cu_plain4anonEPf",
        ];
        assert_eq!(anonymous.map(readable), ["(anonymous namespace)::anon(float*)"; 3]);
        let internal = ["_ZN31_INTERNAL_6a2fb822_4_a_cu_plain6helperEf", "_Z6helperf"];
        assert_eq!(internal.map(readable), ["helper(float)"; 2]);
        let cub = [
            "_ZN3cub11EmptyKernelIvEEvv",
            "_ZN3cub17CUB_200302_800_NS11EmptyKernelIvEEvv",
            "_ZN3cub17CUB_300001_SM_80011EmptyKernelIvEEvv",
            "_ZN3cub16_V_300001_SM_80011EmptyKernelIvEEvv",
        ];
        assert_eq!(cub.map(readable), ["void cub::EmptyKernel<void>()"; 4]);
    }

    #[test]
    fn instances_overloads_and_lambdas_stay_apart() {
        for pair in [
            ["_Z1kIfEvPT_", "_Z1kIdEvPT_"],
            ["_Z1kPf", "_Z1kPd"],
            ["_Z4eachIZ2goPfEUlfE_EvT_S0_", "_Z4eachIZ2goPfEUlfE0_EvT_S0_"],
        ] {
            assert_ne!(readable(pair[0]), readable(pair[1]));
        }
    }

    #[test]
    fn names_that_cannot_be_demangled_are_kept_but_for_the_folder() {
        assert_eq!(readable("f"), "f");
        assert_eq!(readable("_ZN33_GLOBAL__N__6a2fb822_4_a_cu_plain4anonE?"), "_ZN4anonE?");
    }

    #[test]
    fn short_names_keep_what_tells_kernels_apart() {
        assert_eq!(short("void sim::advect<float>(float*, void (*)(int))"), "sim::advect<float>");
        assert_eq!(short("(anonymous namespace)::step(float*)"), "step");
        assert_eq!(
            short("void each<go(float*)::{lambda(float)#2}, unsigned int>(float*)"),
            "each<lambda 2 in go>"
        );
        assert_eq!(short("void each<Grid<int>::add()::{lambda(long)#1}>(long)"), "each<lambda in add>");
        assert_eq!(short("void each<unsigned long long, unsigned long long>(long)"), "each<…>");
        assert_eq!(short("plain"), "plain");
        assert_eq!(unqualified("void a::b<c::d>(int)"), ("b".into(), "<c::d>".into()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_name_has_a_short_form(name in "(_Z|__nv_static_)?([0-9NIEvSé_<>(){}: ]|_INTERNAL_){0,24}k") {
            prop_assert!(!short(&name).is_empty());
            prop_assert!(short(&readable(&name)).is_empty() == readable(&name).is_empty());
        }

        #[test]
        fn a_damaged_symbol_still_has_every_form(symbol in crate::testing::damaged("__nv_static_4_a_cu__ZN3cub11CUB_200700_NS1kIfLi3EEEvPT_S3_")) {
            let name = readable(&symbol);
            assert!([short(&name), longer(&name), unqualified(&name).0].iter().all(|form| form.len() <= name.len() + 20));
        }
    }

    #[test]
    fn shortened_names_stay_distinct_and_are_taken_as_printed() {
        let long = |last| format!("void k<{}{last}>(int)", "unsigned long long, ".repeat(9));
        let all = [long("float"), long("double"), "f(float*)".into(), "f(int*)".into(), "g(int)".into()];
        let names = distinct(&all);
        assert!(names[&all[1]].starts_with("k<…> (double ~") && names[&all[4]] == "g", "{names:?}");
        for name in &all {
            assert_eq!(select(all.to_vec(), &names[name], |it| it), std::slice::from_ref(name));
        }
    }

    #[test]
    fn a_name_is_taken_as_a_glob_only_if_nothing_has_it() {
        let kernels = ["void a::k<float>(float*)", "void a::k<int>(int*)", "f(float*)", "f(float*, int)"];
        let chosen = |pattern| select(kernels.map(String::from).to_vec(), pattern, |name| name).len();
        assert_eq!(
            ["f(float*)", "_Z1fPf", "f", "k", "a::k<int>", "*<*>", "g"].map(chosen),
            [1, 1, 2, 2, 1, 2, 0]
        );
    }
}
