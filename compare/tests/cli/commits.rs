//! The commit axis, on doubles.

use crate::support::*;

pub const SLOWER: &str = "// -DLONGER_KERNEL_PERCENT=6\n";

/// `repo` has a matrix, and a benchmark in one commit.
pub fn repository(toolkits: &[&str]) -> Lab {
    let lab = Lab::double(toolkits, "");
    lab.write("repo/matrix.toml", &lab.read("matrix.toml").replace("./", "../"));
    lab.write("repo/kernel.cu", "// a benchmark\n");
    lab.commit("repo", "Start");
    lab
}

/// A script, whose launches on the double of a GPU are what `steps.txt` says.
fn with_script(steps: &str) -> Lab {
    let lab = Lab::double(&[], "");
    ["libcupti.so.13", "gpu"].into_iter().for_each(|it| lab.add_double(it));
    lab.write(
        "repo/matrix.toml",
        "[python]\nhere = 'python3'\n[[programs]]\nname = 'train'\nrun = 'python train.py'",
    );
    lab.write("repo/train.py", "import os\nos.system('gpu ' + open('steps.txt').read())\n");
    lab.write("repo/steps.txt", steps);
    lab.commit("repo", "Start");
    lab.with_first_on_path(&[""])
}

#[test]
fn an_edit_that_slows_a_benchmark_fails_the_gate_whatever_axes_the_matrix_gates() {
    let lab = repository(&["12.4"]);
    lab.write("repo/matrix.toml", &format!("gate = ['flags']\n{}", lab.read("repo/matrix.toml")));
    lab.write("repo/kernel.cu", SLOWER);
    let ran = lab.run("run repo --commits main,. --gate -o result.json").exits(1);
    ran.says("from 12.4/main to 12.4/working-tree").says("working-tree starts from").says(": Start");
    assert_eq!(lab.json("report result.json")["timing_needed"], true);
    lab.run("repro result.json -o repro").exits(2).says("several commits");
}

#[test]
fn the_same_binaries_pass_with_no_timing_and_no_gpu() {
    let lab = repository(&["12.4"]);
    lab.write("repo/kernel.cu", "// the same benchmark\n");
    assert!(!lab.run("run repo --commits main,. --gate").exits(0).err.contains("Measuring"));
    std::fs::remove_file(lab.path("libcuda.so")).unwrap();
    let ran = lab.run("run repo --commits main,. --gate=strict -o result.json").exits(0);
    ran.says("Pass. The commits give the same binaries and data");
    assert_eq!(lab.json("report result.json --gate")["timing_needed"], false);
    lab.run("build repo --commits main,. -o bundle").exits(0);
    lab.run("measure bundle --gate").exits(0);

    lab.write("repo/kernel.cu", SLOWER);
    lab.run("run repo --commits main,. --gate").exits(3).says("Timing was not measured");
}

#[test]
fn the_merge_base_leaves_out_what_main_has_done_since() {
    let lab = repository(&["12.4"]);
    lab.git("-C repo branch feature");
    lab.write("repo/kernel.cu", SLOWER);
    lab.commit("repo", "Slow down");
    lab.git("-C repo checkout -q feature");
    lab.run("run repo --commits main...,. --gate").exits(0).says("nothing needs timing").says("main... is");
    lab.run("run repo --commits .,main --gate").exits(1);
}

#[test]
fn the_report_tells_the_code_from_the_toolkit() {
    let lab = repository(&["12.4", "13.0"]).with("DOUBLE_ENQUEUE_13_0", 1.2);
    lab.run("run repo --commits main,. --gate").exits(0);
    lab.write("repo/kernel.cu", SLOWER);
    let ran = lab.run("run repo --commits main,. --gate").exits(1);
    let ran = ran.says("double/subject device: the code. The commit is slower under 12.4 and 13.0.");
    ran.says("double/subject enqueue: the toolkit. It is slower at main and working-tree.");
}

#[test]
fn a_script_runs_with_its_own_commits_files_and_gpu_time_judges_new_kernels() {
    let lab = with_script("old:5:100000");
    lab.write("repo/steps.txt", "new:5:100000");
    lab.run("run repo --offline --commits main,. --gate").exits(0).says("launches `new`");
    lab.write("repo/steps.txt", "new:5:150000");
    lab.run("run repo --offline --commits main,. --gate").exits(1).says("`new` replaced `old`");

    lab.write("repo/.gitignore", "steps.txt\n");
    lab.git("-C repo rm -q --cached steps.txt");
    lab.commit("repo", "Ignore the data");
    lab.write("repo/matrix.toml", &(lab.read("repo/matrix.toml") + "\ndata = ['steps.txt']"));
    lab.run("run repo --offline --commits main,. --gate").exits(0).says("nothing needs timing");

    let whole = format!("python \"{}\"", lab.path("repo/train.py").display());
    lab.write("repo/matrix.toml", &lab.read("repo/matrix.toml").replace("python train.py", &whole));
    lab.run("run repo --offline --commits main,. --gate").exits(3).says("train.py from your checkout");
}

#[test]
fn a_timed_search_names_the_commit_and_never_times_the_same_binaries_twice() {
    let lab = repository(&["12.4"]);
    let commit = |number: usize| {
        lab.write("repo/kernel.cu", &format!("// {number}\n{}", if number < 11 { "" } else { SLOWER }));
        lab.commit("repo", &format!("Change {number}"))
    };
    let ids = Vec::from_iter((0..16).map(commit));
    let search = format!("bisect repo --commits {}..main --metric device --only double/subject", ids[0]);
    let found = format!("double/subject device gets worse with {} (Change 11): ", ids[11]);
    let ran = lab.run(&format!("{search} --gate")).exits(1).says(&found);
    assert_eq!(ran.err.matches("Measuring").count(), 2, "{}", ran.err);

    std::fs::remove_file(lab.path("libcuda.so")).unwrap();
    let ran = lab.run(&search).says("scp -r");
    lab.add_double("libcuda.so");
    let bundle = ran.err.split("scp -r ").nth(1).unwrap().split(" GPU_MACHINE").next().unwrap();
    lab.run(&format!("bisect {bundle} --metric device --only double/subject")).exits(0).says(&found);

    let mut command =
        lab.tool(&format!("bisect --commits {}.. --command '! grep -q PERCENT kernel.cu'", ids[0]));
    Ran::of(command.current_dir(lab.path("repo"))).exits(0).says(&format!("starts to fail with {}", ids[11]));
}

#[test]
fn a_shallow_clone_and_a_linked_worktree_work_or_say_what_to_fetch() {
    let lab = repository(&["12.4"]);
    lab.write("repo/kernel.cu", SLOWER);
    lab.commit("repo", "Slow down");
    lab.git("-C repo worktree add -q ../linked");
    lab.run("run linked --commits HEAD~1,. --gate").exits(1);
    let origin = format!("'file://{}'", lab.path("repo").display());
    lab.git(&format!("clone -q --depth 1 --no-single-branch {origin} shallow"));
    lab.run("run shallow --commits HEAD~1,.").exits(2).says("git fetch --unshallow");
    lab.run("run shallow --commits linked,.").exits(2).says("did you mean `origin/linked`?");
    let start = lab.git("-C repo rev-parse HEAD~1");
    lab.git(&format!("-C shallow fetch -q --depth 1 origin {start}"));
    lab.run(&format!("bisect shallow --commits {start}..HEAD --metric device")).exits(2).says("--unshallow");
    lab.git("-C shallow fetch -q --deepen 1");
    lab.run("run shallow --commits HEAD~1,. --gate").exits(1);
}

#[test]
fn files_of_lfs_are_those_of_their_commit() {
    let Some(lfs) = needed("git-lfs") else { return };
    let lab = repository(&["12.4"]);
    std::os::unix::fs::symlink(lfs, lab.path("git-lfs")).unwrap();
    let lab = lab.with_first_on_path(&[""]);
    ["install --local", "track kernel.cu"]
        .into_iter()
        .for_each(|it| drop(lab.git(&format!("-C repo lfs {it}"))));
    for text in ["// large\n", SLOWER] {
        lab.write("repo/kernel.cu", text);
        lab.commit("repo", "Change");
    }
    lab.run("run repo --commits HEAD~1,HEAD --gate").exits(1);
    Ran::of(lab.tool("run repo --commits HEAD~1,HEAD --gate").env("GIT_LFS_SKIP_SMUDGE", "1")).exits(1);
    std::fs::remove_dir_all(lab.path("repo/.git/lfs/objects")).unwrap();
    lab.run("run repo --commits HEAD~1,. --gate").exits(3).says("lfs fetch origin");
}

#[test]
fn a_moved_source_is_followed_and_a_submodule_is_at_its_own_commit() {
    let lab = repository(&["12.4"]);
    lab.write("library/kernel.cu", "// a benchmark\n");
    lab.commit("library", "Start");
    lab.git("-C repo submodule add -q ../library");
    lab.commit("repo", "Add the library");
    let matrix = lab.read("repo/matrix.toml");

    lab.git("-C repo mv kernel.cu moved.cu");
    lab.write("repo/matrix.toml", &matrix.replace("kernel.cu", "moved.cu"));
    lab.run("run repo --commits main,. --gate").exits(0).says("nothing needs timing");

    lab.write("repo/matrix.toml", &matrix.replace("kernel.cu", "library/kernel.cu"));
    lab.write("repo/library/kernel.cu", SLOWER);
    lab.run("run repo --commits main,. --gate").exits(1);
    lab.commit("repo/library", "Slow down");
    lab.commit("repo", "Update the library");
    lab.run("run repo --commits HEAD~1,HEAD --gate").exits(1);
    lab.git("-C repo rm -q library");
    lab.write("repo/library/kernel.cu", "// a benchmark\n");
    lab.commit("repo", "Take the library in");
    lab.run("run repo --commits HEAD,HEAD~1 --gate").exits(1);
    lab.git("-C repo reset -q --hard HEAD~1");
    lab.git("-C repo submodule update -q --init");
    lab.git(&format!("-C repo update-index --cacheinfo 160000,{},library", "1".repeat(40)));
    lab.git("-C repo commit -qm Unfetched");
    lab.run("run repo --commits HEAD,. --gate")
        .exits(3)
        .says("in the submodule library")
        .says("fetch origin 1111");
}

#[test]
fn a_tracked_link_leads_where_it_did_in_each_commit() {
    let lab = repository(&["12.4"]);
    lab.git("-C repo mv kernel.cu fast.cu");
    lab.write("repo/slow.cu", SLOWER);
    for target in ["fast.cu", "slow.cu"] {
        succeed(&mut lab.command("ln", &format!("-sf {target} repo/kernel.cu")));
        lab.commit("repo", "Link");
    }
    lab.run("run repo --commits HEAD~1,. --gate").exits(1);
    lab.run("run repo/kernel.cu --toolkits ./12.4 --commits HEAD~1,. --gate").exits(1);
}

#[test]
fn a_renamed_script_runs_as_it_was_and_nothing_is_written_through_to_the_checkout() {
    let lab = with_script("k:5:100000");
    let script = |times| format!("{}os.system('gpu k:5:{times}00000')\n", "import os\n".repeat(20));
    lab.write("repo/train.py", &script(1));
    lab.commit("repo", "Grow");
    lab.git("-C repo mv train.py run.py");
    lab.write("repo/run.py", &script(2));
    lab.write("repo/matrix.toml", &lab.read("repo/matrix.toml").replace("train.py", "run.py"));
    lab.run("run repo --offline --commits main,. --gate").exits(1).says("2.0× slower");

    lab.write("repo/.gitignore", "app\n");
    lab.write("repo/app", "the user's own");
    let program = "[[programs]]\nname = 'p'\nbuild = 'echo new >app'\nrun = '{build}/app'";
    lab.write("repo/matrix.toml", &format!("toolkits = ['../12.4']\nhost_compiler = 'cc'\n{program}"));
    std::fs::rename(Lab::double(&["12.4"], "").path("12.4"), lab.path("12.4")).unwrap();
    lab.run("build repo --offline --commits main,. -o bundle").says("made no executable");
    assert_eq!(lab.read("repo/app"), "the user's own");
}

#[test]
fn in_a_hook_no_command_inherits_the_users_index() {
    let lab = repository(&["12.4"]);
    lab.commit("repo", "Again");
    let mut search =
        lab.tool("bisect --commits HEAD~1..HEAD --command 'echo \"[$GIT_INDEX_FILE]\" >>\"$SEEN\"'");
    search.current_dir(lab.path("repo")).env("SEEN", lab.path("seen"));
    Ran::of(search.env("GIT_INDEX_FILE", lab.path("repo/.git/index")));
    assert_eq!(lab.read("seen"), "[]\n[]\n");
}

#[test]
fn mistakes_are_named() {
    let lab = repository(&["12.4"]);
    for (line, expected) in [
        ("run repo --commits mian,.", "has no commit `mian`; check its name, or fetch it"),
        ("run repo --commits=--output=x,.", "has no commit `--output=x`"),
        ("run repo --commits main,main", "named twice"),
        ("run --commits main,.", "commits need a git repository"),
        ("bisect repo --commits main", "GOOD..BAD"),
        ("bisect repo --commits main..main", "name the older one first"),
        ("explain repo --limit regs=1%", "unknown field `regs`"),
    ] {
        lab.run(line).exits(2).says(expected);
    }
}

#[test]
fn a_subject_cannot_give_a_runner_a_command_or_reorder_a_line() {
    let lab = repository(&["12.4"]);
    let subject = format!("{} ::error::x ##[error]y \u{202e}z", "w".repeat(76));
    lab.commit("repo", &subject);
    for format in ["text", "markdown", "html"] {
        let out =
            lab.run(&format!("run repo --commits main,. --format {format}")).exits(0).says(r"u{202e}z").out;
        assert!(
            !out.contains('\u{202e}') && out.lines().all(|it| !it.trim_start().starts_with("::")),
            "{out}"
        );
        assert!(format == "html" || !out.contains("##["), "{out}");
    }
}
