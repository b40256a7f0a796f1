//! The part of the report that tells its reader what to run.

use itertools::Itertools;

use super::markup::fenced;
use crate::repro::case::{Case, Origin, Side};
use crate::repro::package::Package;
use crate::repro::project::Project;
use crate::repro::{kit, launch, program};

/// The bug report's "Steps to reproduce", as blocks of Markdown. `launch_finding` says whether the
/// reproducer's captured kernel launch shows the change, if it has one.
pub fn steps(
    case: &Case,
    project: Option<&Project>,
    launch_finding: Option<&str>,
    package: &Package,
) -> Vec<String> {
    let mut blocks = Vec::new();
    if let Some(finding) = launch_finding {
        blocks.extend(launch_steps(case, finding));
    }
    match project {
        Some(project) => blocks.extend(script_steps(case, project)),
        None => blocks.extend(manual_steps(case, package)),
    }
    blocks
}

/// The folder in which NVIDIA's installer would put a side's toolkit.
fn usual_home(side: &Side) -> String {
    match side.toolchain() {
        Some(toolchain) => format!("/usr/local/cuda-{}", toolchain.compiler.release()),
        None => "/usr/local/cuda".into(),
    }
}

/// The usual path of the nvcc of each of these sides, as arguments for a script.
fn usual_compilers(sides: &[Side]) -> String {
    sides
        .iter()
        .map(|side| usual_home(side) + "/bin/nvcc")
        .join(" ")
}

/// The bug report's steps for timing the one captured launch that the reproducer holds. `finding`
/// says what that showed here.
fn launch_steps(case: &Case, finding: &str) -> Vec<String> {
    let compilers = usual_compilers(&case.sides());
    vec![
        "One launch of the kernel needs nothing of the program. Unpack the archive and run this in its folder, with \
         your own paths:"
            .into(),
        fenced("sh", &format!("{} {compilers}", launch::SCRIPT)),
        format!("It assembles each side's PTX and alternates them, timed by events, which add about 2 µs. {finding}"),
        "The whole program is built as follows.".into(),
    ]
}

/// The steps for a reproducer that has a script to build and run both sides.
fn script_steps(case: &Case, project: &Project) -> Vec<String> {
    let mut runtimes = String::new();
    for build in &project.builds {
        if build.side.has_swapped_runtime() {
            let role = build.side.role.to_uppercase();
            let release = build.toolchain.runtime.release();
            runtimes +=
                &format!("{role}_RUNTIME=/usr/local/cuda-{release}/lib64/libcudart.so \\\n");
        }
    }
    let compilers = if case.has_one_compiler() {
        usual_compilers(&[case.before])
    } else {
        usual_compilers(&case.sides())
    };
    // A reproducer that names a kernel is about its machine code, and times nothing.
    let what_it_does = if project.kernel.is_some() {
        "prints the kernel's registers, stack, spills and instructions in each. It needs no GPU"
    } else {
        "alternates them on the GPU, and prints their times with the spread"
    };
    let mut blocks = vec![
        "Unpack the archive and run this in its folder, with your own paths:".into(),
        fenced("sh", &format!("{runtimes}./{} {compilers}", kit::SCRIPT)),
        format!(
            "It builds the source both ways, {what_it_does}. `settings.sh` has the flags, the architecture among \
             them; `CMakeLists.txt` builds one side by itself."
        ),
    ];
    if !runtimes.is_empty() {
        blocks.push(
            "Only the runtime is swapped: the compiler and its headers stay, a mix that NVIDIA does not support."
                .into(),
        );
    }
    blocks
}

/// The steps for a program or a command, which the reader builds and runs by hand on each side.
fn manual_steps(case: &Case, package: &Package) -> Vec<String> {
    let source_folder = format!("{}/", program::SOURCE);
    let has_source = package.names().any(|name| name.starts_with(&source_folder));
    let introduction = match case.origin {
        Origin::Program { .. } if has_source => {
            "Run each block in a fresh copy of the folder `source`."
        }
        Origin::Program { .. } => {
            "Run each block in a fresh copy of the program, whose source is not attached. Where its build \
             files name a toolkit by path, put `CUDA_HOME` in its place."
        }
        _ => "Run the command with each toolkit. Its files are not attached.",
    };
    let mut blocks = vec![introduction.to_owned()];
    for side in case.sides() {
        blocks.push(commands_block(case, &side, has_source));
    }
    if let Origin::Program { kernel, .. } = case.origin {
        let mut closing =
            String::from("Files that the program reads go in the folder where it runs.");
        if kernel.is_some() && !case.comparisons.is_empty() {
            closing += " The kernel's time is per launch, from CUPTI; \
                        `nsys profile --stats=true` shows the same.";
        }
        blocks.push(closing);
    }
    blocks
}

/// A block of shell that chooses one side's toolkit, and then builds and runs that side.
/// `has_source` says whether the source is packed, whose Makefiles read `REPRO_CUDA_HOME`.
fn commands_block<'a>(case: &Case<'a>, side: &Side<'a>, has_source: bool) -> String {
    let mut lines = vec![format!("# {}", side.role)];
    if side.toolchain().is_some() {
        let home = usual_home(side);
        let for_make = if has_source {
            format!(" REPRO_CUDA_HOME={home}")
        } else {
            String::new()
        };
        lines.push(format!(
            "export CUDA_HOME={home}{for_make} PATH={home}/bin:$PATH"
        ));
    }
    match case.origin {
        Origin::Program { program, .. } => lines.extend(program::commands(case, program, side)),
        _ => lines.push(case.name.into()),
    }
    fenced("sh", &lines.join("\n"))
}
