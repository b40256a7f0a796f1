//! Takes user names, host names, home folders and GPU identifiers out of text.

use std::cmp::Reverse;
use std::env;

use anyhow::Result;
use itertools::Itertools;
use model::result::Record;
use regex::{Captures, Match, Regex};

const HOME_STAND_IN: &str = "/home/someone";
const USER_STAND_IN: &str = "someone";
const HOST_STAND_IN: &str = "somehost";
/// What can stand before an absolute path: an option such as `-I`, or anything that is no part of
/// a path.
const BEFORE_PATH: &str = r"(?m)(^|[^\w./-]|\B-[A-Za-z]+|file://)";
/// Anyone's home folder. Its one group is the user's name.
const ANY_HOME: &str = r"(?:/[\w.-]+)*/(?:home|Users)/([\w.@-]+)";
const GPU_ID: &str = r"\b(GPU|MIG)-[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b";
/// Names that tell nothing, and that code may well use for something else.
const COMMON_NAMES: [&str; 12] = [
    "root",
    "user",
    "admin",
    "ubuntu",
    "debian",
    "runner",
    "localhost",
    "test",
    "dev",
    "nvidia",
    "someone",
    "src",
];
/// A name that is shorter than this could well be a word of code, and is left alone.
const SHORTEST_NAME: usize = 3;

/// Replaces whatever in a text would tell who made a result, and where.
pub struct Scrubber {
    homes: Regex,
    gpu_ids: Regex,
    /// The user and host names to replace, the longest first.
    names: Vec<HiddenName>,
}

/// A user or host name that is replaced.
struct HiddenName {
    /// A pattern for the name in upper or lower case.
    pattern: Regex,
    stand_in: &'static str,
}

/// What would tell who made a result, and where.
struct Identity {
    home: Option<String>,
    users: Vec<String>,
    hosts: Vec<String>,
}

impl Identity {
    /// The home folder and the names of this account and this machine, which a reproducer must
    /// hide. A result may come from another account, so the user names in its paths are added.
    fn of_this_machine(record: &Record) -> Result<Self> {
        let mut users = ["USER", "LOGNAME", "SUDO_USER"]
            .into_iter()
            .filter_map(|variable| env::var(variable).ok())
            .collect_vec();
        users.extend(users_in_paths(record)?);

        let system = rustix::system::uname();
        let mut full_names = vec![system.nodename().to_string_lossy().into_owned()];
        if let Ok(name) = env::var("HOSTNAME") {
            full_names.push(name);
        }
        let mut hosts = Vec::new();
        for full_name in full_names {
            let without_domain = full_name.split('.').next().unwrap_or_default();
            hosts.push(without_domain.into());
            hosts.push(full_name);
        }
        Ok(Self {
            home: env::home_dir().map(|home| home.display().to_string()),
            users,
            hosts,
        })
    }
}

/// The names of the users whose home folders occur in a result's flags, variables and commands. A
/// reproducer hides these too, since the result may come from another account.
fn users_in_paths(record: &Record) -> Result<Vec<String>> {
    let libraries = record.contents.libraries.iter();
    let ingredients = libraries.map(|library| &library.ingredients).collect_vec();
    let settings =
        serde_json::to_string(&(&record.design, ingredients, &record.contents.programs))?;
    Ok(Regex::new(ANY_HOME)?
        .captures_iter(&settings)
        .map(|home| home[1].to_owned())
        .collect())
}

impl Scrubber {
    /// A scrubber that hides, in a reproducer, the names of this machine and of the account that
    /// made `record`. A name is left alone if the user asked to `keep` it, or if it is a word of
    /// `fixed_text`, the tool's own text that goes into every reproducer unchanged.
    pub fn for_this_machine(record: &Record, keep: &[String], fixed_text: &str) -> Result<Self> {
        let identity = Identity::of_this_machine(record)?;
        // A machine is often named after its GPU or its system, which the report must still name.
        let mut public: Vec<&str> = Vec::new();
        for gpu in record.runs.iter().filter_map(|run| run.gpu.as_ref()) {
            public.push(&gpu.name);
        }
        for machine in record.runs.iter().filter_map(|run| run.machine.as_ref()) {
            public.push(&machine.os);
            public.push(&machine.cpu);
        }
        public.extend(keep.iter().map(String::as_str));
        public.push(fixed_text);
        Self::new(&identity, &public.join("\n"))
    }

    /// A scrubber that hides the user names, host names and home folder of `identity` in a
    /// reproducer. A name is left alone where replacing it could break the code or the report: if
    /// it could be code, if it is a common one, or if it is a word of `public` or of the tool's own
    /// sources.
    fn new(identity: &Identity, public: &str) -> Result<Self> {
        let own_sources = cuda_shim::sources::FILES.iter().map(|(_name, text)| *text);
        let public = own_sources.chain(COMMON_NAMES).join("\n") + "\n" + public;
        let users = identity.users.iter().map(|name| (name, USER_STAND_IN));
        let hosts = identity.hosts.iter().map(|name| (name, HOST_STAND_IN));
        let longest_first = users
            .chain(hosts)
            .sorted_by_key(|(name, _)| Reverse(name.len()));
        let mut names = Vec::new();
        for (name, stand_in) in longest_first {
            let pattern = Regex::new(&format!("(?i){}", regex::escape(name)))?;
            let hidden = HiddenName { pattern, stand_in };
            let could_be_code = name.len() < SHORTEST_NAME || !name.contains(char::is_alphabetic);
            if !could_be_code && hidden.replace_in(&public) == public {
                names.push(hidden);
            }
        }
        Ok(Self {
            homes: homes_pattern(identity.home.as_deref())?,
            gpu_ids: Regex::new(GPU_ID)?,
            names,
        })
    }

    /// Replaces the home folders, GPU identifiers and names in a text. A name is replaced by an
    /// identifier, and in the same way everywhere, so code still compiles.
    pub fn scrub(&self, text: &str) -> String {
        let text = self
            .homes
            .replace_all(text, format!("${{1}}{HOME_STAND_IN}"));
        let mut text = self.gpu_ids.replace_all(&text, "$1-hidden").into_owned();
        for name in &self.names {
            text = name.replace_in(&text);
        }
        text
    }
}

/// A pattern for the home folders that a reproducer hides: the user's own, root's, and anyone
/// else's. Its first group is what stands before the path, which is to be kept.
fn homes_pattern(own_home: Option<&str>) -> Result<Regex> {
    let mut homes = format!("/root|{ANY_HOME}");
    let own_home = own_home.unwrap_or_default().trim_end_matches('/');
    if !own_home.is_empty() {
        homes = format!("{}|{homes}", regex::escape(own_home));
    }
    Ok(Regex::new(&format!(r"{BEFORE_PATH}(?:{homes})\b"))?)
}

impl HiddenName {
    /// Hides this user or host name behind its stand-in wherever it is a word of its own. It keeps
    /// the use of capitals, so that a macro and a variable of that name stay distinct.
    fn replace_in(&self, text: &str) -> String {
        let replaced = self.pattern.replace_all(text, |found: &Captures| {
            let found = found.get_match();
            let word = found.as_str();
            if !is_whole_word(found, text) {
                word.to_owned()
            } else if is_all_capitals(word) {
                self.stand_in.to_uppercase()
            } else if word.starts_with(char::is_uppercase) {
                self.stand_in[..1].to_uppercase() + &self.stand_in[1..]
            } else {
                self.stand_in.to_owned()
            }
        });
        replaced.into_owned()
    }
}

/// Whether a match of a user or host name in `text` is a word of its own, and so is to be hidden,
/// unlike the `ann` in `channel`. Underscores and digits part words too, as in `ann_kernel` and in
/// mangled symbols, and so does the capital in `annKernel`.
fn is_whole_word(found: Match, text: &str) -> bool {
    let before = &text[..found.start()];
    let after = &text[found.end()..];
    let goes_on = after.starts_with(char::is_lowercase)
        || (is_all_capitals(found.as_str()) && after.starts_with(char::is_uppercase));
    // The letter of an option, as in -DANN, is no part of the word.
    let follows_an_option = ["-D", "-I", "-L", "-l"]
        .into_iter()
        .any(|option| before.ends_with(option));
    let starts_a_word = follows_an_option || !before.ends_with(char::is_alphabetic);
    starts_a_word && !goes_on
}

fn is_all_capitals(word: &str) -> bool {
    !word.contains(char::is_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Scrubs text for this user and host, on an H200, with the home folder `/srv/a b`.
    fn scrubbed(user: &str, host: &str, text: &str) -> String {
        let identity = Identity {
            home: Some("/srv/a b/".into()),
            users: vec![user.into()],
            hosts: vec![host.into()],
        };
        Scrubber::new(&identity, "NVIDIA H200").unwrap().scrub(text)
    }

    #[test]
    fn names_go_in_any_case_but_not_out_of_longer_words() {
        assert_eq!(
            scrubbed(
                "ann",
                "rig-7",
                "Ann, ann@rig-7: -DANN_MODE _ZN3ann1kE annKernel; channel, annual, ANNUAL"
            ),
            "Someone, someone@somehost: -DSOMEONE_MODE _ZN3someone1kE someoneKernel; channel, annual, ANNUAL"
        );
    }

    #[test]
    fn anyones_home_goes_but_a_folder_named_home_stays() {
        // `scrubbed` takes `/srv/a b` for the user's own home.
        let text =
            "-I/home/bo/x '/srv/a b/y' /nfs/home/cy.d/z /root/w\n#include \"my-app/home/view.h\"";
        let expected = "-I/home/someone/x '/home/someone/y' /home/someone/z /home/someone/w\n\
                        #include \"my-app/home/view.h\"";
        assert_eq!(scrubbed("ann", "rig", text), expected);
    }

    #[test]
    fn a_name_that_code_or_the_gpu_has_anyway_stays() {
        let text = "std::max(a, b) on an NVIDIA H200";
        assert_eq!(scrubbed("max", "h200", text), text);
    }
}
