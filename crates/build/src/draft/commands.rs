//! Drafts the `build` command for a project that Meson or autotools builds.

use std::path::Path;

use itertools::Itertools;

use super::sources::text_or_empty;
use super::switches;
use super::text::{guessed_key, key};
use model::text::pattern;

/// What stands in a command for the options that turn on CUDA.
const OPTIONS: &str = "{options}";

/// The `build` line for the project in `top`, from a `command` that has [`OPTIONS`] in it.
pub(super) fn build_key(command: &str, top: &Path) -> String {
    let read = |names: [&str; 2]| names.map(|name| text_or_empty(&top.join(name))).join("\n");
    let options = if command.starts_with("meson") {
        meson_options(&read(["meson.options", "meson_options.txt"]))
    } else {
        configure_options(&read(["configure.ac", "configure.in"]))
    };
    let words = options.iter().map(|option| format!(" {option}")).join("");
    let command = command.replace(OPTIONS, &words);
    if options.is_empty() {
        key("build", &command)
    } else {
        guessed_key("build", &command, "its options")
    }
}

/// Whether an option's name says that it turns on the code for the GPU.
fn is_for_gpu(name: &str) -> bool {
    switches::turns_on_cuda(name) || switches::turns_on(name, "GPU")
}

/// The arguments of `meson setup` that turn on CUDA, given the text of the project's options.
fn meson_options(text: &str) -> Vec<String> {
    let text = pattern(r"(?m)^\s*#.*").replace_all(text, "");
    let name_and_type = pattern(r"(?s)^\s*'([\w-]+)'.*?\btype\s*:\s*'(\w+)'");
    let mut options = Vec::new();
    for declaration in pattern(r"(?m)^\s*option\s*\(").split(&text) {
        let Some(found) = name_and_type.captures(declaration) else {
            continue;
        };
        let (_, [name, kind]) = found.extract();
        match kind {
            "boolean" if is_for_gpu(name) => options.push(format!("-D{name}=true")),
            "feature" if is_for_gpu(name) => options.push(format!("-D{name}=enabled")),
            _ => {}
        }
    }
    options
}

/// The arguments of `configure` that turn on CUDA, given the text that autoconf makes it from.
fn configure_options(text: &str) -> Vec<String> {
    pattern(r"(?m)^\s*AC_ARG_ENABLE\(\s*\[?([\w-]+)")
        .captures_iter(text)
        .filter(|found| is_for_gpu(&found[1]))
        .map(|found| format!("--enable-{}", &found[1]))
        .collect()
}

#[test]
fn only_the_switches_for_cuda_are_turned_on() {
    let meson = "option('use_cuda', type: 'boolean', value: false)
        option('cuda', description: 'Kernels (fast)',\n type : 'feature')
        # option('with_cuda', type: 'boolean')
        option('enable_cuda', type: 'string')
        option('opengl', type: 'boolean')";
    assert_eq!(meson_options(meson), ["-Duse_cuda=true", "-Dcuda=enabled"]);
    let autoconf = "AC_ARG_ENABLE([cuda], [])\nAC_ARG_ENABLE(cuda-debug)\n";
    assert_eq!(configure_options(autoconf), ["--enable-cuda"]);
}
