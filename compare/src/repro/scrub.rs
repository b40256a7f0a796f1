//! Takes user names, host names, home folders and GPU identifiers out of text.

use std::env;

use anyhow::Result;
use itertools::Itertools;
use model::result::Record;
use regex::{Captures, Regex};

const HOME: &str = "/home/someone";
/// What can stand before an absolute path: an option such as `-I`, or anything that is no part of a path.
const BEFORE_PATH: &str = r"(?m)(^|[^\w./-]|\B-[A-Za-z]+|file://)";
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
const SHORTEST_NAME: usize = 3;

pub struct Scrubber {
    homes: Regex,
    gpu_ids: Regex,
    /// Each name in any case, and what replaces it. The longest come first.
    names: Vec<(Regex, &'static str)>,
}

#[derive(Default)]
struct Identity {
    home: Option<String>,
    users: Vec<String>,
    hosts: Vec<String>,
}

impl Scrubber {
    /// The result may come from another account, whose name then shows in its paths. `own` is text of
    /// ours that is packed too.
    pub fn for_this_machine(record: &Record, keep: &[String], own: &str) -> Result<Self> {
        let home = env::home_dir().map(|home| home.display().to_string());
        let ingredients = record.contents.libraries.iter().map(|library| &library.ingredients).collect_vec();
        let settings = serde_json::to_string(&(&record.design, ingredients, &record.contents.programs))?;
        let in_paths =
            Regex::new(ANY_HOME)?.captures_iter(&settings).map(|it| it[1].to_owned()).collect_vec();
        let users = ["USER", "LOGNAME", "SUDO_USER"].iter().filter_map(|name| env::var(name).ok());
        let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let hosts = [node].into_iter().chain(env::var("HOSTNAME"));
        let identity = Identity {
            home,
            users: users.chain(in_paths).collect(),
            hosts: hosts.flat_map(|host| [host.split('.').next().unwrap_or_default().into(), host]).collect(),
        };

        // A machine is often named after its GPU or its system, which the report must still name.
        let gpus = record.runs.iter().filter_map(|run| Some(&run.gpu.as_ref()?.name[..]));
        let systems =
            record.runs.iter().filter_map(|run| run.machine.as_ref()).flat_map(|it| [&it.os, &it.cpu]);
        let public = gpus.chain(systems.chain(keep).map(String::as_str)).join("\n");
        Self::new(&identity, &format!("{public}\n{own}"))
    }

    /// A name that is a word of `public`, or of our own sources, is left alone.
    fn new(identity: &Identity, public: &str) -> Result<Self> {
        let own = cuda_shim::sources::FILES.iter().map(|(_, text)| *text);
        let public = own.chain(COMMON_NAMES).join("\n") + "\n" + public;
        let users = identity.users.iter().map(|name| (name, "someone"));
        let given = users.chain(identity.hosts.iter().map(|name| (name, "somehost")));
        let mut names = Vec::new();
        for (name, stand_in) in given.sorted_by_key(|(name, _)| std::cmp::Reverse(name.len())) {
            let pattern = Regex::new(&format!("(?i){}", regex::escape(name)))?;
            let could_be_code = name.len() < SHORTEST_NAME || !name.contains(char::is_alphabetic);
            if !could_be_code && replace_word(&pattern, stand_in, &public) == public {
                names.push((pattern, stand_in));
            }
        }
        let home = identity.home.as_deref().map(|home| home.trim_end_matches('/'));
        let home = home.filter(|home| !home.is_empty()).map(|home| regex::escape(home) + "|");
        let homes = format!(r"{BEFORE_PATH}(?:{}/root|{ANY_HOME})\b", home.unwrap_or_default());
        Ok(Self { homes: Regex::new(&homes)?, gpu_ids: Regex::new(GPU_ID)?, names })
    }

    /// A name is replaced by an identifier, and in the same way everywhere, so code still compiles.
    pub fn text(&self, text: &str) -> String {
        let text = self.homes.replace_all(text, format!("${{1}}{HOME}"));
        let text = self.gpu_ids.replace_all(&text, "$1-hidden").into_owned();
        self.names.iter().fold(text, |text, (pattern, stand_in)| replace_word(pattern, stand_in, &text))
    }
}

/// Underscores and digits part words too, as in `ann_kernel` and in mangled symbols.
fn replace_word(name: &Regex, stand_in: &str, text: &str) -> String {
    let replacement = |found: &Captures| {
        let found = found.get_match();
        let (word, before, after) = (found.as_str(), &text[..found.start()], &text[found.end()..]);
        let shouts = !word.contains(char::is_lowercase);
        let goes_on = after.starts_with(|it: char| it.is_lowercase() || shouts && it.is_uppercase());
        // The letter of an option, as in -DANN, is no part of the word.
        let stem = before.strip_suffix(['D', 'I', 'L', 'l']).filter(|it| it.ends_with('-')).unwrap_or(before);
        match word.starts_with(char::is_uppercase) {
            _ if goes_on || stem.ends_with(char::is_alphabetic) => word.to_owned(),
            _ if shouts => stand_in.to_uppercase(),
            true => stand_in[..1].to_uppercase() + &stand_in[1..],
            false => stand_in.into(),
        }
    };
    name.replace_all(text, replacement).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubbed(user: &str, host: &str, text: &str) -> String {
        let identity =
            Identity { home: Some("/srv/a b/".into()), users: vec![user.into()], hosts: vec![host.into()] };
        Scrubber::new(&identity, "NVIDIA H200").unwrap().text(text)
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
        let text = "-I/home/bo/x '/srv/a b/y' /nfs/home/cy.d/z /root/w\n#include \"my-app/home/view.h\"";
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
