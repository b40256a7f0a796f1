//! Generated projects, in each of which one file changes. The change must reach the program that is measured.
//!
//! `CUDA_COMPARE_SEEDS=200 cargo test generated::` runs more of them than CI does.

use super::*;
use crate::what_ran::{census, link};

const USUAL_SEEDS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum System {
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

/// How the two states are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
enum States {
    TwoCommits,
    CommitAndWorkingTree,
    /// One run after the other, in a folder that git does not know.
    TwoRuns,
}

#[derive(Debug)]
struct Scenario {
    system: System,
    place: Place,
    states: States,
    has_leftovers: bool,
    /// One of [`INPUTS`].
    changed: &'static str,
}

/// Each holds one number, and the program notes their sum. A script reads only the last three.
const INPUTS: [&str; 7] =
    ["device.cuh", "host.h", "library.cuh", "generator.txt", "run.cfg", ".hidden", "module.py"];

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
const NOTE: &str = r#"echo $(($1 + $(cat in/run.cfg) + $(cat in/.hidden))) >>"$SEEN""#;
const MAKEFILE: &str = "app: main.o host.o libk.a\n\tnvcc $^ -o $@\nmain.o: main.cu generated.h\n\tnvcc -c $<\n\
                        host.o: host.cpp\n\tg++ -c $<\nlibk.a: k.cu\n\tnvcc -c $< && ar rc $@ k.o\n\
                        generated.h: in/generator.txt\n\tcp $< $@\n";
const CMAKE: &str = "cmake_minimum_required(VERSION 3.18)\nproject(p CUDA CXX)\nadd_library(k STATIC k.cu)\n\
                     configure_file(in/generator.txt generated.h COPYONLY)\nadd_executable(app main.cu host.cpp)\n\
                     target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})\ntarget_link_libraries(app k)\n";

impl Scenario {
    fn draw(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let system = [System::Make, System::CMake, System::Script][seed as usize % 3];
        let inputs = if system == System::Script { &INPUTS[4..] } else { &INPUTS[..6] };
        Self {
            system,
            place: rng
                .choice([Place::InProject, Place::BehindLink, Place::AboveProject, Place::InSubmodule])
                .unwrap(),
            states: rng.choice([States::TwoCommits, States::CommitAndWorkingTree, States::TwoRuns]).unwrap(),
            has_leftovers: rng.bool(),
            changed: rng.choice(inputs).unwrap(),
        }
    }

    /// The folder that `p/app/in` is, or leads to.
    fn input_folder(&self) -> &'static str {
        match self.place {
            Place::InProject | Place::InSubmodule => "p/app/in",
            Place::BehindLink => "p/app/real",
            Place::AboveProject => "p/common",
        }
    }

    fn set(&self, lab: &Lab, input: &str, value: u32) {
        let start = if input.ends_with(".py") { "VALUE = " } else { "" };
        lab.write(&format!("{}/{input}", self.input_folder()), &format!("{start}{value}\n"));
    }

    fn write_project(&self, lab: &Lab) {
        for input in INPUTS {
            self.set(lab, input, 0);
        }
        match self.place {
            Place::BehindLink => link(lab, "p/app/in", "real"),
            Place::AboveProject => link(lab, "p/app/in", "../common"),
            Place::InProject | Place::InSubmodule => {}
        }
        let returning = |name: &str, header: &str| {
            format!("extern \"C\" int {name}() {{ return\n#include \"in/{header}\"\n; }}\n")
        };
        lab.write("p/app/note.sh", NOTE);
        lab.write("p/app/main.cu", PROGRAM);
        lab.write("p/app/host.cpp", &returning("host", "host.h"));
        lab.write("p/app/k.cu", &returning("library", "library.cuh"));
        lab.write(
            "p/app/train.py",
            "import os, sys\nsys.path.append('in')\nimport module\nos.system(f'sh note.sh {module.VALUE}')",
        );
        lab.write("p/.gitignore", "*.o\n*.a\n/app/app\ngenerated.h\nbuild\n__pycache__\n");
        let program = "[[programs]]\nname = 'p'\nsource = 'app'";
        let compiled = format!("toolkits = ['13.0']\narch = 'sm_90'\n{program}");
        match self.system {
            System::Make => lab.write("p/app/Makefile", MAKEFILE),
            System::CMake => lab.write("p/app/CMakeLists.txt", CMAKE),
            System::Script => {}
        }
        let script = format!("[python]\nhere = 'python3'\n{program}\nrun = 'python train.py'");
        lab.write("p/matrix.toml", if self.system == System::Script { &script } else { &compiled });
    }

    fn build_by_hand(&self, lab: &Lab) {
        let line = match self.system {
            System::Make => "make -C app",
            System::CMake => "cmake -S app -B app/build && cmake --build app/build",
            System::Script => "cd app && SEEN=/dev/null python3 train.py",
        };
        if self.has_leftovers {
            by_hand(lab, line);
        }
    }

    fn commit(&self, lab: &Lab) {
        if self.place == Place::InSubmodule {
            lab.commit("p/app/in", "Change");
            lab.write("p/.gitmodules", "[submodule \"in\"]\npath = app/in\nurl = ./app/in\n");
        }
        lab.commit("p", "Change");
    }

    fn check(&self) {
        let lab = project("", &[]);
        let lab = {
            let seen = lab.path("seen");
            lab.with("SEEN", seen.display())
        };
        // The program launches nothing, so each cell ends after its first runs.
        let run = |options: &str| {
            let before = census(&lab, "p");
            let ran = lab.run(&format!("run p --budget 1ms {options}"));
            assert_eq!(census(&lab, "p"), before, "{self:?}");
            format!("{}{}", ran.out, ran.err)
        };
        self.write_project(&lab);
        self.build_by_hand(&lab);
        let mut said = String::new();
        match self.states {
            States::TwoRuns => said += &run(""),
            States::TwoCommits | States::CommitAndWorkingTree => self.commit(&lab),
        }
        self.set(&lab, self.changed, 7);
        said += &match self.states {
            States::TwoRuns => run(""),
            States::CommitAndWorkingTree => run("--commits HEAD,."),
            States::TwoCommits => {
                self.commit(&lab);
                run("--commits HEAD~1,HEAD")
            }
        };
        let seen = std::fs::read_to_string(lab.path("seen")).unwrap_or_default();
        assert_eq!(
            std::collections::BTreeSet::from_iter(seen.lines()),
            ["0", "7"].into(),
            "{self:?}\n{said}"
        );
    }
}

/// The seeds are shared among two tests, which can run side by side.
fn check_seeds(first: u64) {
    let seeds = std::env::var("CUDA_COMPARE_SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap());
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
