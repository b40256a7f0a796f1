//! `--commits` on real code, with no GPU.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Stdio;

use crate::support::*;

/// The options for building under one toolkit and for one architecture, which is quickest.
const ONE_TOOLKIT: &str = "--toolkits 13.0 --arch sm_90";

/// Two kernels. The registers of `hungry` grow with the macro `HELD`.
const KERNELS: &str = "#include \"held.h\"
namespace { __global__ void steady(float* out) { out[threadIdx.x] = STEADY; } }
__global__ void hungry(volatile float* data) {
  float held[HELD];
  for (int i = 0; i < HELD; ++i) held[i] = data[i];
  for (int i = 0; i < HELD; ++i) data[i] = held[HELD - 1 - i];
}
void launch() { steady<<<1, 1>>>(0); hungry<<<1, 1>>>(0); }
";

/// Makes a lab with real toolkits and a repository `repo`, which has a Make project of [`KERNELS`].
/// `held.h` defines `HELD` as 2, and includes a header from a submodule.
fn make_repository() -> Lab {
    let lab = Lab::real();
    lab.write("library/steady.h", "#define STEADY 1\n");
    lab.commit("library", "Start");
    let rules = "solver: main.o kernels.o\n\tnvcc $^ -o $@\n%.o: %.cu\n\tnvcc -g -c $< -o $@\n";
    lab.write("repo/Makefile", rules);
    lab.write("repo/main.cu", "void launch();\nint main() { launch(); }\n");
    lab.write("repo/kernels.cu", KERNELS);
    lab.write(
        "repo/held.h",
        "#include \"library/steady.h\"\n#define HELD 2\n",
    );
    lab.write(
        "repo/matrix.toml",
        "[[programs]]\nname = 'solver'\ndata = ['input.txt']\n",
    );
    lab.write("repo/input.txt", "1");
    lab.git("init -q repo");
    lab.git("-C repo submodule add -q ../library");
    lab.commit("repo", "Start");
    lab
}

#[test]
fn timing_is_needed_just_where_binaries_or_data_differ() {
    let lab = make_repository();
    let explain = format!("explain repo --commits main,. {ONE_TOOLKIT}");
    lab.write(
        "repo/kernels.cu",
        &format!("// A comment, which moves every line.\n{KERNELS}"),
    );
    assert_eq!(
        lab.json_report(&format!("{explain} --gate"))["timing_needed"],
        false
    );
    lab.write("repo/input.txt", "2");
    assert_eq!(lab.json_report(&explain)["timing_needed"], true);
    lab.write("repo/input.txt", "1");
    lab.replace_in("repo/main.cu", "{ launch(); }", "{ launch(); launch(); }");
    let report = lab.json_report(&explain);
    assert_eq!(report["timing_needed"], true);
    assert!(array(&report["commits"][0]["kernels"], "changed").is_empty());

    // Change one kernel, rename another and add a third.
    lab.replace_in("repo/held.h", "HELD 2", "HELD 64");
    lab.replace_in("repo/kernels.cu", "steady", "calm");
    lab.append(
        "repo/main.cu",
        "__global__ void fresh(int* count) { ++*count; }\n",
    );
    lab.run(&format!("{explain} --limit registers=10% --gate"))
        .exits(1)
        .says("Changed kernels: hungry")
        .says("New kernels: fresh")
        .says("Renamed kernels: steady → calm")
        .says("where the limit is 10%");

    // An absolute path would give every commit the checkout's header.
    let absolute = lab.path("repo/held.h");
    lab.replace_in("repo/kernels.cu", "held.h", &absolute.to_string_lossy());
    lab.commit("repo", "Name the header by its whole path");
    lab.run(&format!("{explain} --gate"))
        .exits(3)
        .says("refusing to compare")
        .says("repo/held.h");
    // That is found without Linux's Landlock sandbox too.
    let lab = lab.with_env("CUDA_COMPARE_NO_LANDLOCK", 1);
    lab.run(&format!("{explain} --gate"))
        .exits(3)
        .says("held.h from your checkout");
}

/// Returns a source with the benchmark functions `f`, `g` and `h`, followed by `registrations`, in
/// which `@` stands for `CUDA_COMPARE_BENCHMARK`. So a test can add, remove and rename benchmarks
/// between commits. The functions only skip, since no time of theirs is needed.
fn benchmark_source(registrations: &str) -> String {
    let mut source = String::from(
        "#include <cuda_compare.h>\n\
         namespace { __global__ void work(int* count) { ++*count; } }\n\
         void use() { work<<<1, 1>>>(0); }\n",
    );
    for name in ["f", "g", "h"] {
        source +=
            &format!("void {name}(cuda_compare::State& state) {{ state.skip(\"{name}\"); }}\n");
    }
    source + &registrations.replace('@', "CUDA_COMPARE_BENCHMARK")
}

#[test]
fn benchmarks_may_come_go_and_be_renamed() {
    let lab = Lab::real();
    let cells = format!("repo/b.cu --commits main,. {ONE_TOOLKIT}");
    lab.write(
        "repo/b.cu",
        &benchmark_source(r#"@("a", f).axis("n", {1}); @("gone", g);"#),
    );
    lab.commit("repo", "Start");
    lab.prepend("repo/b.cu", "// A comment.\n");
    let report = lab.json_report(&format!("explain {cells}"));
    assert_eq!(report["timing_needed"], false);

    lab.write(
        "repo/b.cu",
        &benchmark_source(r#"@("b", f).axis("n", {1}); @("come", h);"#),
    );
    lab.run(&format!("run {cells}"))
        .exits(0)
        .says("New benchmarks: come")
        .says("Removed benchmarks: gone")
        .says("Renamed benchmarks: a/n=1 → b/n=1");
}

/// The number of the generated commit that raises `HELD` from 2 to 64. It is on a side branch.
const CULPRIT: u32 = 134;

/// The newest commit of a branch in a generated history.
#[derive(Clone)]
struct Tip {
    /// The name of the commit in the input of `git fast-import`.
    commit: String,
    /// The value of `HELD` in that commit.
    held: u32,
}

impl Tip {
    /// Moves the tip to a new commit "Change NUMBER", which may also merge another branch. Returns
    /// that commit as input for `git fast-import`. One commit in 17 does not compile. So a
    /// bisection of the generated history must cope with merges and broken commits, on its way to
    /// the one that raises a kernel's registers.
    fn advance(&mut self, number: u32, merged: Option<&Tip>) -> String {
        let mut parents = format!("from {}\n", self.commit);
        if let Some(merged) = merged {
            parents += &format!("merge {}\n", merged.commit);
            self.held = merged.held;
        }
        if number == CULPRIT {
            self.held = 64;
        }
        self.commit = format!(":{number}");

        let held = self.held;
        let mut header =
            format!("#include \"library/steady.h\"\n#define HELD {held}\n// {number}\n");
        if number % 17 == 14 {
            header += "#error broken\n";
        }
        format!(
            "commit refs/heads/grown\nmark :{number}\ncommitter a <a@localhost> {number} +0000\n\
             data <<END\nChange {number}\nEND\n\
             {parents}\
             M 644 inline held.h\ndata <<END\n{header}END\n\n"
        )
    }
}

/// Adds a branch `grown` to `repo`, with 199 commits on top of `main`. In every ten of them, three
/// are on a side branch, and a later one merges that. It is a history of realistic size and shape
/// for `bisect --commits` to search.
fn grow_history(lab: &Lab) {
    let mut trunk = Tip {
        commit: "main^0".into(),
        held: 2,
    };
    let mut side_branch = trunk.clone();
    let mut stream = String::new();
    for number in 1..200 {
        if number % 10 == 3 {
            side_branch = trunk.clone();
        }
        stream += &match number % 10 {
            3..=5 => side_branch.advance(number, None),
            8 => trunk.advance(number, Some(&side_branch)),
            _ => trunk.advance(number, None),
        };
    }
    lab.write("stream", &stream);
    lab.run_shell("git -C repo fast-import --quiet <stream");
}

/// Describes all that a user could lose in `repo`: its status, its stash, and the size and time of
/// every file, including git's own. Equal states before and after show that a search left the
/// checkout alone.
fn checkout_state(lab: &Lab) -> String {
    let status = lab.git("-C repo --no-optional-locks status");
    let stash = lab.git("-C repo stash list");
    let files = lab.run_shell("find repo -type f -printf '%p %s %T@\\n' | sort");
    format!("{status}\n{stash}\n{files}")
}

#[test]
fn a_search_of_two_hundred_commits_takes_twelve_builds_and_spares_the_checkout_if_killed() {
    let lab = make_repository();
    grow_history(&lab);
    lab.write("repo/input.txt", "stashed");
    lab.git("-C repo stash -q");
    lab.write("repo/notes.txt", "staged");
    lab.git("-C repo add notes.txt");
    lab.write("repo/input.txt", "edited");
    let before = checkout_state(&lab);

    let search = format!("bisect repo --commits main..grown --metric registers {ONE_TOOLKIT}");
    let log = File::create(lab.path("log")).unwrap();
    let mut first_search = lab
        .cuda_compare(&search)
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    wait_until("it is half-way", || {
        lab.read("log").matches("Building").count() >= 5
    });
    kill_and_wait(&mut first_search);
    assert_eq!(checkout_state(&lab), before);

    let resumed = lab
        .run(&search)
        .exits(0)
        .says("hungry registers gets worse with")
        .says(&format!("(Change {CULPRIT})"));
    let log = lab.read("log") + &resumed.stderr;
    let built: BTreeSet<&str> = log
        .lines()
        .filter(|line| line.starts_with("Building"))
        .collect();
    assert!(built.len() <= 12, "{log}");
    assert!(
        resumed.stderr.matches("Building").count() <= built.len(),
        "{log}"
    );
    assert!(
        resumed.stdout.contains("did not build"),
        "{}",
        resumed.stdout
    );
    assert_eq!(checkout_state(&lab), before);
}
