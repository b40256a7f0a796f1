//! Finds options among the arguments of a call of nvcc, and takes them out.

use crate::compile::nvcc::options_file::{passes_next_word_on, split_option};

/// The options that make a file for the driver to compile, whatever the GPU.
pub(super) const PORTABLE_OUTPUTS: [&str; 4] = ["-ptx", "--ptx", "-optix-ir", "--optix-ir"];
/// The options that make a file with machine code for one architecture.
pub(super) const CUBIN_OUTPUTS: [&str; 2] = ["-cubin", "--cubin"];
/// The options that stop nvcc at an object, or earlier.
pub(super) const COMPILING: [&str; 9] = [
    "-c",
    "--compile",
    "-dc",
    "--device-c",
    "-dw",
    "--device-w",
    "-E",
    "-M",
    "-MM",
];

/// An option that was taken out of a call, with its value.
pub(super) struct Taken {
    pub option: String,
    pub value: String,
}

/// The file that `-o` names, if the call has that option.
pub(super) fn output(words: &[String]) -> Option<String> {
    let last = take(&mut words.to_vec(), &["-o", "--output-file"]).pop()?;
    Some(last.value)
}

/// Whether the call compiles without linking.
pub(super) fn only_compiles(words: &[String]) -> bool {
    has(words, &COMPILING) || has(words, &CUBIN_OUTPUTS) || has(words, &PORTABLE_OUTPUTS)
}

/// Whether any of the words is one of these options, with or without `=VALUE`.
pub(super) fn has(words: &[String], options: &[&str]) -> bool {
    words.iter().any(|word| {
        let (option, _) = split_option(word);
        options.contains(&option)
    })
}

/// Takes these options out of `words`, and returns each with its value. A value follows its option
/// after `=`, or as the next word. This is how a project's own options to nvcc are read, or removed
/// to make way for the cell's.
pub(super) fn take(words: &mut Vec<String>, options: &[&str]) -> Vec<Taken> {
    let mut taken = Vec::new();
    let mut rest = std::mem::take(words).into_iter();
    while let Some(word) = rest.next() {
        let (option, attached) = split_option(&word);
        if options.contains(&option) {
            let value = match attached {
                Some(value) => value.to_owned(),
                None => rest.next().unwrap_or_default(),
            };
            taken.push(Taken {
                option: option.into(),
                value,
            });
        } else {
            // What follows -Xptxas and its like is another program's option, and stays.
            let passes_next_word_on = passes_next_word_on(&word);
            words.push(word);
            if passes_next_word_on {
                words.extend(rest.next());
            }
        }
    }
    taken
}

#[test]
fn an_option_that_is_passed_on_to_another_program_stays() {
    for passing in ["-Xptxas", "--ptxas-options"] {
        let mut words = [passing, "-arch=sm_80", "-arch=sm_90"]
            .map(String::from)
            .to_vec();
        take(&mut words, &["-arch"]);
        assert_eq!(words, [passing, "-arch=sm_80"]);
    }
}
