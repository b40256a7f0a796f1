//! Commits of real code, with no GPU.

use std::fmt::Write;
use std::process::Stdio;

use crate::support::*;

const CELL: &str = "--toolkits 13.0 --arch sm_90";
const KERNELS: &str = "#include \"held.h\"
namespace { __global__ void steady(float* out) { out[threadIdx.x] = STEADY; } }
__global__ void hungry(volatile float* data) {
  float held[HELD];
  for (int i = 0; i < HELD; ++i) held[i] = data[i];
  for (int i = 0; i < HELD; ++i) data[i] = held[HELD - 1 - i];
}
void launch() { steady<<<1, 1>>>(0); hungry<<<1, 1>>>(0); }
";

/// A Make project, with a header in a submodule.
fn project() -> Lab {
    let lab = Lab::real();
    lab.write("library/steady.h", "#define STEADY 1\n");
    lab.commit("library", "Start");
    let rules = "solver: main.o kernels.o\n\tnvcc $^ -o $@\n%.o: %.cu\n\tnvcc -g -c $< -o $@\n";
    lab.write("repo/Makefile", rules);
    lab.write("repo/main.cu", "void launch();\nint main() { launch(); }\n");
    lab.write("repo/kernels.cu", KERNELS);
    lab.write("repo/held.h", "#include \"library/steady.h\"\n#define HELD 2\n");
    lab.write("repo/matrix.toml", "[[programs]]\nname = 'solver'\ndata = ['input.txt']\n");
    lab.write("repo/input.txt", "1");
    lab.git("init -q repo");
    lab.git("-C repo submodule add -q ../library");
    lab.commit("repo", "Start");
    lab
}

fn edit(lab: &Lab, file: &str, from: &str, to: &str) {
    assert!(lab.read(file).contains(from));
    lab.write(file, &lab.read(file).replace(from, to));
}

#[test]
fn timing_is_needed_just_where_binaries_or_data_differ() {
    let lab = project();
    let explain = format!("explain repo --commits main,. {CELL}");
    lab.write("repo/kernels.cu", &format!("// A comment, which moves every line.\n{KERNELS}"));
    assert_eq!(lab.json(&format!("{explain} --gate"))["timing_needed"], false);
    lab.write("repo/input.txt", "2");
    assert_eq!(lab.json(&explain)["timing_needed"], true);
    lab.write("repo/input.txt", "1");
    edit(&lab, "repo/main.cu", "{ launch(); }", "{ launch(); launch(); }");
    let report = lab.json(&explain);
    assert!(
        report["timing_needed"] == true
            && report["commits"][0]["kernels"]["changed"] == serde_json::json!([])
    );

    edit(&lab, "repo/held.h", "HELD 2", "HELD 64");
    edit(&lab, "repo/kernels.cu", "steady", "calm");
    lab.write("repo/main.cu", &(lab.read("repo/main.cu") + "__global__ void fresh(int* it) { ++*it; }\n"));
    let ran =
        lab.run(&format!("{explain} --limit registers=10% --gate")).exits(1).says("Changed kernels: hungry");
    ran.says("New kernels: fresh").says("Renamed kernels: steady → calm").says("where the limit is 10%");

    let whole = lab.path("repo/held.h");
    edit(&lab, "repo/kernels.cu", "held.h", &whole.to_string_lossy());
    lab.commit("repo", "Name the header by its whole path");
    lab.run(&format!("{explain} --gate")).exits(3).says("refusing to compare").says("repo/held.h");
    let lab = lab.with("CUDA_COMPARE_NO_LANDLOCK", 1);
    lab.run(&format!("{explain} --gate")).exits(3).says("held.h from your checkout");
}

#[test]
fn benchmarks_may_come_go_and_be_renamed() {
    let lab = Lab::real();
    let source = |registrations: &str| {
        let one =
            |name: &str| format!("void {name}(cuda_compare::State& state) {{ state.skip(\"{name}\"); }}\n");
        let kernel =
            "namespace { __global__ void work(int* it) { ++*it; } }\nvoid use() { work<<<1, 1>>>(0); }";
        let registrations = registrations.replace('@', "CUDA_COMPARE_BENCHMARK");
        lab.write(
            "repo/b.cu",
            &format!(
                "#include <cuda_compare.h>\n{kernel}\n{}{registrations}",
                ["f", "g", "h"].map(one).concat()
            ),
        );
    };
    let explain = format!("explain repo/b.cu --commits main,. {CELL}");
    source(r#"@("a", f).axis("n", {1}); @("gone", g);"#);
    lab.commit("repo", "Start");
    lab.write("repo/b.cu", &format!("// A comment.\n{}", lab.read("repo/b.cu")));
    assert_eq!(lab.json(&explain)["timing_needed"], false);

    source(r#"@("b", f).axis("n", {1}); @("come", h);"#);
    let ran =
        lab.run(&format!("run repo/b.cu --commits main,. {CELL}")).exits(0).says("New benchmarks: come");
    ran.says("Removed benchmarks: gone").says("Renamed benchmarks: a/n=1 → b/n=1");
}

/// Adds 199 commits, of which a third are merged from branches and some do not build. Returns the culprit's subject.
fn grow(lab: &Lab) -> &'static str {
    let (mut stream, mut main, mut branch) = (String::new(), "main^0".to_owned(), String::new());
    let (mut on_main, mut on_branch) = ("2", "2");
    for number in 1..200 {
        let (is_on_branch, is_merge) = ((3..6).contains(&(number % 10)), number % 10 == 8);
        if number % 10 == 3 {
            (branch, on_branch) = (main.clone(), on_main);
        }
        on_branch = if number == 134 { "64" } else { on_branch };
        on_main = if is_merge { on_branch } else { on_main };
        let (parent, held) = if is_on_branch { (&mut branch, on_branch) } else { (&mut main, on_main) };
        let parent = std::mem::replace(parent, format!(":{number}"));
        let merge = if is_merge { format!("merge {branch}\n") } else { String::new() };
        let fault = if number % 17 == 14 { "#error broken\n" } else { "" };
        let header = format!("#include \"library/steady.h\"\n#define HELD {held}\n// {number}\n{fault}");
        let opening =
            format!("commit refs/heads/grown\nmark :{number}\ncommitter a <a@localhost> {number} +0000");
        write!(stream, "{opening}\ndata <<END\nChange {number}\nEND\nfrom {parent}\n{merge}").unwrap();
        write!(stream, "M 644 inline held.h\ndata <<END\n{header}END\n\n").unwrap();
    }
    lab.write("stream", &stream);
    succeed(
        lab.command("git", "-C repo fast-import --quiet")
            .stdin(std::fs::File::open(lab.path("stream")).unwrap()),
    );
    "(Change 134)"
}

#[test]
fn a_search_of_two_hundred_commits_takes_twelve_builds_and_leaves_the_checkout_alone_even_if_killed() {
    let lab = project();
    let culprit = grow(&lab);
    lab.write("repo/input.txt", "stashed");
    lab.git("-C repo stash -q");
    lab.write("repo/notes.txt", "staged");
    lab.git("-C repo add notes.txt");
    lab.write("repo/input.txt", "edited");
    let state = || {
        let files = "find repo -type f -printf '%p %s %T@\\n' | sort";
        let told = ["--no-optional-locks status", "stash list"].map(|it| lab.git(&format!("-C repo {it}")));
        (told, succeed(lab.command("sh", "-c").arg(files)))
    };
    let (before, search) = (state(), format!("bisect repo --commits main..grown --metric registers {CELL}"));

    let log = std::fs::File::create(lab.path("log")).unwrap();
    let mut killed = lab.tool(&search).stdout(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until("it is half-way", || lab.read("log").matches("Building").count() >= 5);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert_eq!(state(), before);

    let ran = lab.run(&search).exits(0).says("hungry registers gets worse with").says(culprit);
    let log = lab.read("log") + &ran.err;
    let built = std::collections::BTreeSet::from_iter(log.lines().filter(|it| it.starts_with("Building")));
    assert!(built.len() <= 12 && ran.err.matches("Building").count() <= built.len(), "{log}");
    assert!(ran.out.contains("did not build"), "{}", ran.out);
    assert_eq!(state(), before);
}
