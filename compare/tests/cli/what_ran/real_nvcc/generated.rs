//! Generated projects, in each of which one file changes. The change must reach the program that is
//! measured.
//!
//! `CUDA_COMPARE_SEEDS=200 cargo test generated::` runs more of them than CI does.

use std::collections::BTreeSet;

use super::*;

const USUAL_SEEDS: u64 = 12;

/// How the project is built. A script needs no build.
#[derive(Clone, Copy, Debug, PartialEq)]
enum BuildSystem {
    Make,
    CMake,
    Script,
}

/// Where the file that changes really lies.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    InProject,
    BehindLink,
    /// Elsewhere in the repository, behind a link.
    AboveProject,
    InSubmodule,
}

/// How the project's states before and after the change are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
enum States {
    TwoCommits,
    CommitAndWorkingTree,
    /// One run after the other, in a folder that git does not know.
    TwoRuns,
}

/// One generated project, and the change that is made to it.
#[derive(Debug)]
struct Scenario {
    system: BuildSystem,
    place: Place,
    states: States,
    /// Whether the user has built the project by hand before.
    has_leftovers: bool,
    /// The one of [`INPUTS`] that changes.
    changed: &'static str,
}

/// The files that may change. Each holds one number, and the program records their sum. A compiled
/// program reads all but the last, and a script reads only the last three.
const INPUTS: [&str; 7] = [
    "device.cuh",
    "host.h",
    "library.cuh",
    "generator.txt",
    "run.cfg",
    ".hidden",
    "module.py",
];

/// The compiled program. It adds up the inputs of its build, and passes the sum to [`NOTE`].
const PROGRAM: &str = r#"#include <cstdlib>
#include <string>
extern "C" int host();
extern "C" int library();
__global__ void k(int* p) { *p = 1; }
int main() {
  const int own =
#include "in/device.cuh"
  +
#include "generated.h"
  ;
  return system(("sh note.sh " + std::to_string(own + host() + library())).c_str());
}
"#;

/// A script that adds the inputs that are read at run time to its argument, and records the sum.
const NOTE: &str = r#"echo $(($1 + $(cat in/run.cfg) + $(cat in/.hidden))) >>"$SEEN""#;

const MAKEFILE: &str = "app: main.o host.o libk.a\n\tnvcc $^ -o $@\n\
                        main.o: main.cu generated.h\n\tnvcc -c $<\n\
                        host.o: host.cpp\n\tg++ -c $<\nlibk.a: k.cu\n\tnvcc -c $< && ar rc $@ k.o\n\
                        generated.h: in/generator.txt\n\tcp $< $@\n";

const CMAKE: &str = "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA CXX)\n\
                     add_library(k STATIC k.cu)\n\
                     configure_file(in/generator.txt generated.h COPYONLY)\n\
                     add_executable(app main.cu host.cpp)\n\
                     target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})\n\
                     target_link_libraries(app k)\n";

/// Returns C++ for a function of this name, which returns the number in the input `header`.
fn function_returning(name: &str, header: &str) -> String {
    format!("extern \"C\" int {name}() {{ return\n#include \"in/{header}\"\n; }}\n")
}

impl Scenario {
    /// Draws from a seed a project to generate, the file of it that changes, and how its two states
    /// are compared. The build systems take turns, and the rest is random, to cover many ways in
    /// which a change could fail to reach the measured program.
    fn draw(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let system =
            [BuildSystem::Make, BuildSystem::CMake, BuildSystem::Script][seed as usize % 3];
        // Only a file that this kind of program reads may be the one that changes.
        let inputs = if system == BuildSystem::Script {
            &INPUTS[4..]
        } else {
            &INPUTS[..6]
        };
        Self {
            system,
            place: rng
                .choice([
                    Place::InProject,
                    Place::BehindLink,
                    Place::AboveProject,
                    Place::InSubmodule,
                ])
                .unwrap(),
            states: rng
                .choice([
                    States::TwoCommits,
                    States::CommitAndWorkingTree,
                    States::TwoRuns,
                ])
                .unwrap(),
            has_leftovers: rng.bool(),
            changed: rng.choice(inputs).unwrap(),
        }
    }

    /// Returns the folder of the generated project's inputs, which are the files that a test may
    /// change. The project reads them through `p/app/in`, which either is that folder or links to
    /// it.
    fn input_folder(&self) -> &'static str {
        match self.place {
            Place::InProject | Place::InSubmodule => "p/app/in",
            Place::BehindLink => "p/app/real",
            Place::AboveProject => "p/common",
        }
    }

    /// Writes one of the generated project's input files so that it holds `value`. The program
    /// records the sum of its inputs, which shows whether a change reached it.
    fn set_input(&self, lab: &Lab, input: &str, value: u32) {
        let prefix = if input.ends_with(".py") {
            "VALUE = "
        } else {
            ""
        };
        lab.write(
            &format!("{}/{input}", self.input_folder()),
            &format!("{prefix}{value}\n"),
        );
    }

    /// Writes the project's sources into `p/app`, with every input at 0. Its program records the
    /// sum of those input files, so a later change to one shows in what was measured.
    fn write_project(&self, lab: &Lab) {
        for input in INPUTS {
            self.set_input(lab, input, 0);
        }
        match self.place {
            Place::BehindLink => lab.link("p/app/in", "real"),
            Place::AboveProject => lab.link("p/app/in", "../common"),
            Place::InProject | Place::InSubmodule => {}
        }
        lab.write("p/app/note.sh", NOTE);
        lab.write("p/app/main.cu", PROGRAM);
        lab.write("p/app/host.cpp", &function_returning("host", "host.h"));
        lab.write("p/app/k.cu", &function_returning("library", "library.cuh"));
        lab.write(
            "p/app/train.py",
            "import os, sys\nsys.path.append('in')\nimport module\n\
             os.system(f'sh note.sh {module.VALUE}')",
        );
        lab.write(
            "p/.gitignore",
            "*.o\n*.a\n/app/app\ngenerated.h\nbuild\n__pycache__\n",
        );
    }

    /// Writes the matrix, and the build system's own file if it has one.
    fn write_build_files(&self, lab: &Lab) {
        match self.system {
            BuildSystem::Make => lab.write("p/app/Makefile", MAKEFILE),
            BuildSystem::CMake => lab.write("p/app/CMakeLists.txt", CMAKE),
            BuildSystem::Script => {}
        }
        let program = "[[programs]]\nname = 'p'\nsource = 'app'";
        let matrix = if self.system == BuildSystem::Script {
            format!("[python]\nhere = 'python3'\n{program}\nrun = 'python train.py'")
        } else {
            format!("toolkits = ['13.0']\narch = 'sm_90'\n{program}")
        };
        lab.write("p/matrix.toml", &matrix);
    }

    /// Builds or runs the project in place as its user would. That leaves objects, executables and
    /// Python's caches behind, which cuda-compare must not use once an input has changed.
    fn build_by_hand(&self, lab: &Lab) {
        let command = match self.system {
            BuildSystem::Make => "make -C app",
            BuildSystem::CMake => "cmake -S app -B app/build && cmake --build app/build",
            BuildSystem::Script => "cd app && SEEN=/dev/null python3 train.py",
        };
        by_hand(lab, command);
    }

    /// Commits the project, and first its submodule if it has one. `--commits` can then compare it
    /// with a later state.
    fn commit(&self, lab: &Lab) {
        if self.place == Place::InSubmodule {
            lab.commit("p/app/in", "Change");
            lab.write(
                "p/.gitmodules",
                "[submodule \"in\"]\npath = app/in\nurl = ./app/in\n",
            );
        }
        lab.commit("p", "Change");
    }

    /// Runs cuda-compare on the project, asserts that it touched none of the project's files, and
    /// returns all that it printed. The program launches nothing, so each cell ends after its first
    /// runs.
    fn run(&self, lab: &Lab, options: &str) -> String {
        let before = lab.snapshot("p");
        let outcome = lab.run(&format!("run p --budget 1ms {options}"));
        assert_eq!(lab.snapshot("p"), before, "{self:?}");
        outcome.stdout + &outcome.stderr
    }

    /// Changes one input from 0 to 7, and asserts that the measured program saw both sums and no
    /// other. That shows that each state of the project ran with its own files, and with nothing
    /// left from an earlier build.
    fn check(&self) {
        let lab = project("", &[]).with_env_path("SEEN", "seen");
        self.write_project(&lab);
        self.write_build_files(&lab);
        if self.has_leftovers {
            self.build_by_hand(&lab);
        }

        let printed = match self.states {
            States::TwoRuns => {
                let first_run = self.run(&lab, "");
                self.set_input(&lab, self.changed, 7);
                first_run + &self.run(&lab, "")
            }
            States::CommitAndWorkingTree => {
                self.commit(&lab);
                self.set_input(&lab, self.changed, 7);
                self.run(&lab, "--commits HEAD,.")
            }
            States::TwoCommits => {
                self.commit(&lab);
                self.set_input(&lab, self.changed, 7);
                self.commit(&lab);
                self.run(&lab, "--commits HEAD~1,HEAD")
            }
        };
        let seen = std::fs::read_to_string(lab.path("seen")).unwrap_or_default();
        let sums: BTreeSet<&str> = seen.lines().collect();
        assert_eq!(sums, ["0", "7"].into(), "{self:?}\n{printed}");
    }
}

/// Generates a project for every other seed from `first` on, and checks that a change to one of its
/// files reaches the measured program. So two tests can share the seeds, and run side by side.
fn check_seeds(first: u64) {
    let seeds =
        std::env::var("CUDA_COMPARE_SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap());
    for seed in (first..seeds).step_by(2) {
        Scenario::draw(seed).check();
    }
}

#[test]
fn the_change_reaches_the_program_with_even_seeds() {
    check_seeds(0);
}

#[test]
fn the_change_reaches_the_program_with_odd_seeds() {
    check_seeds(1);
}
