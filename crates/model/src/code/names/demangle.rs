//! Turns a kernel's symbol into a name that is the same in every build of one source.

use std::fmt;
use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use regex::Regex;

/// The demangler's own limit on nesting is too low for Thrust's iterators.
const NESTING_LIMIT: u32 = 256;
/// A symbol whose demangled name would have more bytes than this stays mangled.
const LONGEST_NAME: usize = 1_000_000;

/// Namespaces named after the source's path, or after a library's version and the architectures.
/// The two groups hold the outer namespace that is to be kept.
static BUILD_NAMESPACES: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"_INTERNAL_\w+|(?:CUB|THRUST)_\d{6}_\w+|_V_\d+(?:_\w+)?";
    Regex::new(&format!(
        r"\b(?:{names})::|\b(std::)__\d+::|\b(cuda::)__\d+::"
    ))
    .expect("a valid pattern")
});
/// The start of such a namespace inside a mangled name. The group holds the identifier's length.
static MANGLED_BUILD_NAMESPACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([0-9]{2,3})(?:_GLOBAL__N_|_INTERNAL_|(?:CUB|THRUST|_V)_[0-9])")
        .expect("a valid pattern")
});

/// Demangles a symbol, and leaves out all that depends on the toolkit, the build folder or `-rdc`.
/// A kernel then has the same name in every build, by which it is matched.
pub fn readable(mangled: &str) -> String {
    let symbol = strip_static_prefix(mangled).unwrap_or(mangled);
    match demangle(symbol) {
        // The two groups keep an outer `std::` or `cuda::` when its versioned namespace is cut.
        Some(name) => BUILD_NAMESPACES.replace_all(&name, "$1$2").into_owned(),
        None => without_build_namespaces(symbol),
    }
}

/// The C++ name that `symbol` stands for, or `None` if it is not mangled, damaged or too long.
fn demangle(symbol: &str) -> Option<String> {
    // The demangler would also take `f`, a fine name for a C kernel, as the type float.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parse_options = ParseOptions::default().recursion_limit(NESTING_LIMIT);
    let parsed = Symbol::new_with_options(symbol, &parse_options).ok()?;
    let options = DemangleOptions::new().recursion_limit(NESTING_LIMIT);
    let mut name = BoundedWriter::default();
    parsed.structured_demangle(&mut name, &options).ok()?;
    Some(name.text)
}

/// A writer that fails beyond [`LONGEST_NAME`], since each substitution in a mangled name can
/// double the length of the demangled one.
#[derive(Default)]
struct BoundedWriter {
    text: String,
}

impl fmt::Write for BoundedWriter {
    /// Appends to a demangled name, and stops the demangler once that is too long. Each
    /// substitution in a mangled name can double the length.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text.push_str(text);
        if self.text.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        Ok(())
    }
}

/// Takes the original symbol out of `__nv_static_<length>_<file>_<symbol>`, which is what a symbol
/// with internal linkage becomes under `-rdc`. Any other symbol gives `None`.
fn strip_static_prefix(mangled: &str) -> Option<&str> {
    let (length, rest) = mangled.strip_prefix("__nv_static_")?.split_once('_')?;
    let file_length: usize = length.parse().ok()?;
    rest.get(file_length..)?.strip_prefix('_')
}

/// Cuts the namespaces that differ from build to build out of a symbol that cannot be demangled,
/// so that it still matches between builds.
fn without_build_namespaces(symbol: &str) -> String {
    let mut kept = String::new();
    let mut rest = symbol;
    while let Some(found) = MANGLED_BUILD_NAMESPACE.captures(rest)
        && let Some(length) = found.get(1)
    {
        let namespace_end = length.end() + length.as_str().parse().unwrap_or(0);
        let Some(after_namespace) = rest.get(namespace_end..) else {
            break;
        };
        kept.push_str(&rest[..length.start()]);
        rest = after_namespace;
    }
    kept + rest
}
