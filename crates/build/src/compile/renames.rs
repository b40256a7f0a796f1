//! Tells a benchmark that was renamed from one that was removed, by the code that is registered for
//! it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// Captures a benchmark's name, its function, and the rest of the statement that registers it.
static REGISTRATION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"CUDA_COMPARE_(?:BENCHMARK|TEMPLATE)\s*\(\s*"([^"]+)"\s*,\s*(\w*)([^;]*);"#)
        .expect("the pattern is valid")
});

/// The code that a source registers under one benchmark's name.
#[derive(Clone, PartialEq)]
struct Registered {
    function: String,
    /// The function's body without its spaces, if it is defined in the same file.
    body: Option<String>,
    /// The registration's further arguments and its axes, without their spaces.
    rest: String,
}

/// What the commits so far have registered.
#[derive(Default)]
pub(super) struct Registrations {
    by_newest_name: BTreeMap<String, Registered>,
}

/// The newest name of each benchmark that an older commit registers.
pub(super) struct Renames {
    by_old_name: BTreeMap<String, String>,
}

/// A name that has gone and one that has come, which have the same code registered for them.
struct Match<'a> {
    old: &'a String,
    new: &'a String,
}

impl Registrations {
    /// Takes in the sources of a commit that is older than those so far, and returns what its
    /// benchmarks are called in the newest. A benchmark that was only renamed can then still be
    /// compared between the commits.
    pub(super) fn add_older(&mut self, texts: &[&String]) -> Renames {
        let older: BTreeMap<_, _> = texts.iter().flat_map(|text| registered_in(text)).collect();
        let mut by_old_name: BTreeMap<String, String> = older
            .keys()
            .map(|name| (name.clone(), name.clone()))
            .collect();
        let matches = self.matches(&older);
        for one in &matches {
            // A match counts as a rename only if neither of its names has another.
            let rivals = matches
                .iter()
                .filter(|other| other.old == one.old || other.new == one.new);
            if rivals.count() == 1 {
                by_old_name.insert(one.old.clone(), one.new.clone());
            }
        }
        for (name, registered) in older {
            self.by_newest_name
                .insert(by_old_name[&name].clone(), registered);
        }
        Renames { by_old_name }
    }

    /// Finds the benchmarks that may have been renamed. It pairs each name that only the `older`
    /// commit has with each that only the newer ones have, where their code is alike.
    fn matches<'a>(&'a self, older: &'a BTreeMap<String, Registered>) -> Vec<Match<'a>> {
        let mut matches = Vec::new();
        for (old, old_code) in older {
            if self.by_newest_name.contains_key(old) {
                continue;
            }
            for (new, new_code) in &self.by_newest_name {
                if !older.contains_key(new) && old_code.is_like(new_code) {
                    matches.push(Match { old, new });
                }
            }
        }
        matches
    }
}

impl Registered {
    /// Whether both have the same arguments, and a function with the same name or the same body.
    fn is_like(&self, other: &Self) -> bool {
        let has_same_body = self.body.is_some() && self.body == other.body;
        self.rest == other.rest && (self.function == other.function || has_same_body)
    }
}

impl Renames {
    /// The newest name of an older commit's benchmark. The points of a sweep and the types of a
    /// template follow the registered name, as in `copy/n=1` and `copy<float>`, and are kept.
    pub(super) fn apply(&self, benchmark: &str) -> String {
        // In reverse order, the longest registered name that fits comes first.
        for (old, new) in self.by_old_name.iter().rev() {
            if let Some(rest) = benchmark.strip_prefix(old)
                && (rest.is_empty() || rest.starts_with(['/', '<']))
            {
                return format!("{new}{rest}");
            }
        }
        benchmark.into()
    }
}

/// The benchmarks that a source registers, by name. The code behind each name lets a renamed
/// benchmark be recognised in another commit.
fn registered_in(text: &str) -> BTreeMap<String, Registered> {
    let mut by_name = BTreeMap::new();
    for found in REGISTRATION.captures_iter(text) {
        let (_, [name, function, rest]) = found.extract();
        let registered = Registered {
            function: function.into(),
            body: body_of(function, text),
            rest: rest.split_whitespace().collect(),
        };
        by_name.insert(name.into(), registered);
    }
    by_name
}

/// The body of a `void` function without its spaces. `None` if `text` does not define it. Equal
/// bodies show that a benchmark of another commit is the same one under a new name.
fn body_of(function: &str, text: &str) -> Option<String> {
    let header = Regex::new(&format!(r"\bvoid\s+{function}\s*\([^(){{;]*\)\s*\{{")).ok()?;
    let start = header.find(text)?.end();
    let mut body = String::new();
    let mut depth = 1;
    for letter in text[start..].chars() {
        match letter {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if !letter.is_whitespace() {
            body.push(letter);
        }
    }
    Some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the `old` source's benchmark is called in the `new` one. In both, `@` stands for the
    /// macro that registers a benchmark.
    fn renamed(old: &str, new: &str, benchmark: &str) -> String {
        let expand = |text: &str| text.replace('@', "CUDA_COMPARE_BENCHMARK");
        let mut registrations = Registrations::default();
        registrations.add_older(&[&expand(new)]);
        registrations.add_older(&[&expand(old)]).apply(benchmark)
    }

    /// An older commit's benchmark `a` is taken to be the newer `b` only if `a` is gone, and `b`
    /// alone has its arguments and its function's name or body. `@` stands for the macro that
    /// registers one.
    #[test]
    fn a_name_changes_only_where_one_registration_has_the_code_of_one_other() {
        let old = r#"void f(State& s) { go(1); } @("a", f).axis("n", {1, 2});"#;
        for (new, expected) in [
            (
                r#"void f(State& s) { go(2); } @("b", f).axis("n", {1,2});"#,
                "b/n=1",
            ),
            (
                r#"void g(State& s) {go(1);} @("b", g).axis("n", {1, 2});"#,
                "b/n=1",
            ),
            (
                r#"void g(State& s) { go(2); } @("b", g).axis("n", {1, 2});"#,
                "a/n=1",
            ),
            (r#"@("b", f).axis("n", {8, 9});"#, "a/n=1"),
            (
                r#"@("b", f).axis("n", {1, 2}); @("c", f).axis("n", {1, 2});"#,
                "a/n=1",
            ),
            (
                r#"@("a", f).axis("n", {1, 2}); @("b", f).axis("n", {1, 2});"#,
                "a/n=1",
            ),
        ] {
            assert_eq!(renamed(old, new, "a/n=1"), expected, "{new}");
        }
    }

    proptest::proptest! {
        #![proptest_config(model::testing::seeded())]

        #[test]
        fn a_source_renames_nothing_of_its_own(
            text in model::testing::damaged(r#"void f(S& s) { {} } @("a", f); @("b", f, 2);"#)
        ) {
            assert_eq!(renamed(&text, &text, "a"), "a");
        }
    }
}
