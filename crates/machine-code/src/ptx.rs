//! Finds and changes kernels in the text of a PTX module.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// A module, and what ptxas was told along with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ptx {
    pub text: String,
    pub options: Vec<String>,
}

/// A kernel or a function that has a body.
pub struct Definition<'a> {
    pub symbol: &'a str,
    pub is_kernel: bool,
    /// From its linkage to its closing brace.
    pub place: Range<usize>,
    /// Of its opening brace.
    body: usize,
}

pub fn definitions(module: &str) -> impl Iterator<Item = Definition<'_>> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:\.(?:visible|weak)\s+)?\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^{;]*\{")
            .expect("a valid pattern")
    });
    START.captures_iter(module).filter_map(|found| {
        let (whole, mut depth) = (found.get(0)?, 1_i64);
        let length = module[whole.end()..].bytes().position(|byte| {
            depth += i64::from(byte == b'{') - i64::from(byte == b'}');
            depth == 0
        })?;
        let (place, body) = (whole.start()..whole.end() + length + 1, whole.end() - 1);
        Some(Definition { symbol: found.get(2)?.as_str(), is_kernel: &found[1] == "entry", place, body })
    })
}

impl Ptx {
    /// Gives these kernels `added`, in place of their directives of the `removed` kinds, and starts their
    /// bodies with `opening`.
    pub fn direct(&mut self, kernels: &[&str], removed: &[&str], added: &str, opening: &str) {
        let chosen = definitions(&self.text).filter(|it| kernels.contains(&it.symbol));
        for (start, body) in chosen.map(|it| (it.place.start, it.body)).collect_vec().into_iter().rev() {
            let is_kept = |line: &&str| !removed.iter().any(|it| line.trim_start().starts_with(it));
            let head = self.text[start..body].lines().filter(is_kept).join("\n");
            self.text.replace_range(start..=body, &format!("{head}\n{added}\n{{\n{opening}"));
        }
    }

    /// Without the other kernels, and the functions that only they call.
    pub fn only(&self, kernel: &str) -> Self {
        let mut unused = definitions(&self.text).collect_vec();
        let mut reached = vec![self.without(&unused)];
        reached.extend(unused.extract_if(.., |it| it.symbol == kernel).map(|it| self.text[it.place].into()));
        // What lies outside all bodies declares functions, and may also take their addresses.
        reached[0] = reached[0].lines().filter(|line| line.contains('=')).join("\n");
        while let Some(text) = reached.pop() {
            let words = text.split(|it: char| !it.is_alphanumeric() && !"_$".contains(it)).counts();
            let called = unused.extract_if(.., |it| words.contains_key(it.symbol));
            reached.extend(called.map(|it| self.text[it.place].to_owned()));
        }
        let mut text = self.without(&unused);
        for symbol in unused.iter().filter(|it| !it.is_kernel).map(|it| regex::escape(it.symbol)) {
            let declared =
                format!(r"(?:\.(?:visible|weak)\s+)?\.func\s+(?:\([^)]*\)\s*)?{symbol}\s*\([^;{{]*;");
            text = Regex::new(&declared).map_or(text.clone(), |it| it.replace_all(&text, "").into_owned());
        }
        Self { text, options: self.options.clone() }
    }

    fn without(&self, definitions: &[Definition]) -> String {
        let starts = [0].into_iter().chain(definitions.iter().map(|it| it.place.end));
        let ends = definitions.iter().map(|it| it.place.start).chain([self.text.len()]);
        starts.zip(ends).filter_map(|(start, end)| self.text.get(start..end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MODULE: &str = ".extern .entry far(.param .u64 p);\n.func (.param .b32 r) g(.param .b32 x);\n\
                          .visible .entry k()\n.maxntid 128, 1, 1\n.minnctapersm 2\n{\n{ call f; }\nret;\n}\n\
                          .func f() {}\n.func (.param .b32 r) g(.param .b32 x) {}\n.entry j() { call g; }\n";

    fn module() -> Ptx {
        Ptx { text: MODULE.into(), options: Vec::new() }
    }

    fn symbols(text: &str) -> Vec<&str> {
        definitions(text).map(|it| it.symbol).collect()
    }

    #[test]
    fn a_definition_ends_at_its_own_brace() {
        assert_eq!(symbols(MODULE), ["k", "f", "g", "j"]);
        assert!(MODULE[definitions(MODULE).next().unwrap().place].ends_with("{ call f; }\nret;\n}"));
    }

    #[test]
    fn directives_replace_those_of_their_kind_in_one_kernel() {
        let mut ptx = module();
        ptx.direct(&["k"], &[".minnctapersm"], ".minnctapersm 4", ".pragma \"x\";");
        assert_eq!(ptx.text, MODULE.replace("sm 2\n{", "sm 4\n{\n.pragma \"x\";"));
    }

    #[test]
    fn a_kernel_alone_keeps_what_it_calls_and_names_nothing_else() {
        let alone = module().only("k").text;
        assert_eq!(symbols(&alone), ["k", "f"]);
        assert!(!alone.contains(" g("), "{alone}");
        assert_eq!(symbols(&module().only("j").text), ["g", "j"]);
    }

    proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn damage_never_makes_a_module_grow(text in model::testing::damaged(MODULE)) {
            let ptx = Ptx { text, options: Vec::new() };
            prop_assert!(ptx.only("k").text.len() <= ptx.text.len());
        }
    }
}
