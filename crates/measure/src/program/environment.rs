//! A run's variables, as a script that sets them where the program starts. That may be inside a
//! toolkit's wrapper, or on another machine, which this process's own variables do not reach.

use std::collections::BTreeMap;
use std::path::Path;

use host::shell::quoted;
use itertools::Itertools;

/// The variables that a run of a program gets, on top of those that it inherits.
#[derive(Default)]
pub struct Environment {
    pub values: BTreeMap<String, String>,
    list_entries: Vec<ListEntry>,
}

/// An addition to a variable that holds a list between colons, such as `LD_LIBRARY_PATH`.
struct ListEntry {
    variable: &'static str,
    entry: String,
    position: Position,
}

/// Where an entry goes among those that a list has already.
#[derive(Clone, Copy)]
enum Position {
    First,
    Last,
}

impl Environment {
    pub fn set(&mut self, variable: &str, value: impl Into<String>) {
        self.values.insert(variable.into(), value.into());
    }

    pub fn set_path(&mut self, variable: &str, path: &Path) {
        self.set(variable, path.display().to_string());
    }

    /// Puts an entry at the start of a list between colons, such as `PATH`.
    pub fn prepend(&mut self, variable: &'static str, entry: impl Into<String>) {
        self.list_entries.push(ListEntry {
            variable,
            entry: entry.into(),
            position: Position::First,
        });
    }

    /// Puts an entry at the end of a list between colons, such as `LD_PRELOAD`.
    pub fn append(&mut self, variable: &'static str, entry: impl Into<String>) {
        self.list_entries.push(ListEntry {
            variable,
            entry: entry.into(),
            position: Position::Last,
        });
    }

    /// A shell script that sets the variables, and then becomes the command in its arguments. One
    /// run may pass through it more than once. It takes a script since the program may start inside
    /// a wrapper or on another machine, which this process's variables do not reach.
    pub fn script(&self) -> String {
        let values = self
            .values
            .iter()
            .map(|(name, value)| quoted(&format!("{name}={value}")));
        let lists = self.list_entries.iter().map(|entry| self.assignment(entry));
        // The shell in between is there because `env` would take a program with = in its path for
        // one more variable.
        format!(
            "exec env {} sh -c 'exec \"$@\"' sh \"$@\"\n",
            values.chain(lists).join(" ")
        )
    }

    /// The shell word that adds an entry to its list. The rest of the list is this environment's
    /// own value if it has one, and else whatever the script inherits, which may be nothing.
    fn assignment(&self, addition: &ListEntry) -> String {
        let name = addition.variable;
        let entry = quoted(&addition.entry);
        let own_value = self.values.get(name).map(|value| quoted(value));
        match (own_value, addition.position) {
            (Some(rest), Position::First) => format!("{name}={entry}:{rest}"),
            (Some(rest), Position::Last) => format!("{name}={rest}:{entry}"),
            (None, Position::First) => format!("{name}={entry}\"${{{name}:+:${name}}}\""),
            (None, Position::Last) => format!("{name}=\"${{{name}:+${name}:}}\"{entry}"),
        }
    }
}
