//! `REPORT.md`: the text of the bug report.

mod finding;
mod markup;

use itertools::Itertools;
use model::cuda::Version;
use model::quantity::count;
use report::words::step;

use super::case::{Case, Origin, Side};
use super::changes::Changes;
use super::kit::{SCRIPT, shell_words};
use super::package::Package;
use super::program;
use super::project::Project;
pub use finding::summary;
use markup::{escape, fenced, list, table};

const MOST_DIFF_LINES: usize = 60;

/// `launch` is what is known of a packed launch, and empty for none.
pub fn render(
    case: &Case,
    project: Option<&Project>,
    changes: &Changes,
    launch: &str,
    package: &Package,
) -> String {
    let sections = [
        ("Steps to reproduce", [launch_steps(case, launch), steps(case, project, package)].concat()),
        ("Expected and observed", finding::expected_and_observed(case)),
        ("Generated code", code(changes)),
        ("System", system(case, project)),
        ("Attached", vec![contents(package)]),
    ];
    let mut text = format!("# {}\n", escape(&summary(case, changes)));
    for (title, mut blocks) in sections {
        blocks.retain(|block| !block.is_empty());
        if !blocks.is_empty() {
            text += &format!("\n## {title}\n\n{}\n", blocks.join("\n\n"));
        }
    }
    text
}

fn usual_home(side: &Side) -> String {
    side.toolchain()
        .map_or("/usr/local/cuda".into(), |it| format!("/usr/local/cuda-{}", it.compiler.release()))
}

fn launch_steps(case: &Case, finding: &str) -> Vec<String> {
    let compilers = case.sides.iter().map(|side| usual_home(side) + "/bin/nvcc").join(" ");
    let steps = [
        "One launch of the kernel needs nothing of the program. Unpack the archive and run this in its folder, with \
         your own paths:"
            .into(),
        fenced("sh", &format!("{} {compilers}", super::launch::SCRIPT)),
        format!("It assembles each side's PTX and alternates them, timed by events, which add about 2 µs. {finding}"),
        "The whole program is built as follows.".into(),
    ];
    if finding.is_empty() { Vec::new() } else { steps.into() }
}

fn steps(case: &Case, project: Option<&Project>, package: &Package) -> Vec<String> {
    if let Some(project) = project {
        return script_steps(case, project);
    }
    let has_source = package.names().any(|name| name.starts_with(&format!("{}/", program::SOURCE)));
    let lead = match case.subject {
        Origin::Program { .. } if has_source => "Run each block in a fresh copy of the folder `source`.",
        Origin::Program { .. } => {
            "Run each block in a fresh copy of the program, whose source is not attached. Where its build \
             files name a toolkit by path, put `CUDA_HOME` in its place."
        }
        _ => "Run the command with each toolkit. Its files are not attached.",
    };
    let blocks = case.sides.iter().map(|side| {
        let home = usual_home(side);
        let for_make = if has_source { format!(" REPRO_CUDA_HOME={home}") } else { String::new() };
        let toolkit =
            side.toolchain().map(|_| format!("export CUDA_HOME={home}{for_make} PATH={home}/bin:$PATH"));
        let commands = match case.subject {
            Origin::Program { program, .. } => program::commands(case, program, side),
            _ => vec![case.name.into()],
        };
        fenced("sh", &[format!("# {}", side.role)].into_iter().chain(toolkit).chain(commands).join("\n"))
    });
    let after = match case.subject {
        Origin::Program { kernel: Some(_), .. } if !case.comparisons.is_empty() => {
            "Files that the program reads go in the folder where it runs. The kernel's time is per launch, \
             from CUPTI; `nsys profile --stats=true` shows the same."
        }
        Origin::Program { .. } => "Files that the program reads go in the folder where it runs.",
        _ => "",
    };
    [lead.into()].into_iter().chain(blocks).chain([after.into()]).collect()
}

fn script_steps(case: &Case, project: &Project) -> Vec<String> {
    let swapped = project.builds.iter().filter(|build| build.side.has_swapped_runtime());
    let runtimes = swapped.map(|build| {
        let (role, release) = (build.side.role.to_uppercase(), build.toolchain.runtime.release());
        format!("{role}_RUNTIME=/usr/local/cuda-{release}/lib64/libcudart.so \\\n")
    });
    let runtimes = runtimes.collect::<String>();
    let sides = &case.sides[..if case.has_one_compiler() { 1 } else { 2 }];
    let compilers = sides.iter().map(|side| usual_home(side) + "/bin/nvcc").join(" ");
    let does = match project.kernel {
        Some(_) => "prints the kernel's registers, stack, spills and instructions in each. It needs no GPU",
        None => "alternates them on the GPU, and prints their times with the spread",
    };
    let mixed =
        "Only the runtime is swapped: the compiler and its headers stay, a mix that NVIDIA does not support.";
    vec![
        "Unpack the archive and run this in its folder, with your own paths:".into(),
        fenced("sh", &format!("{runtimes}./{SCRIPT} {compilers}")),
        format!(
            "It builds the source both ways, {does}. `settings.sh` has the flags, the architecture among \
             them; `CMakeLists.txt` builds one side by itself."
        ),
        if runtimes.is_empty() { "" } else { mixed }.into(),
    ]
}

fn code(changes: &Changes) -> Vec<String> {
    let rows = changes.kernels.iter().map(|row| {
        let (old, new) = (&row.baseline_figures, &row.figures);
        [
            format!("{} ({})", row.short_name, row.arch),
            if row.same_code { "identical" } else { "changed" }.into(),
            step(Some(old.registers), Some(new.registers)),
            step(old.stack_bytes, new.stack_bytes),
            step(old.spill_bytes, new.spill_bytes),
            step(Some(old.instructions), Some(new.instructions)),
        ]
    });
    let header = ["kernel", "machine code", "registers", "stack bytes", "spill bytes", "instructions"];
    let guess = "These are the kernels of the binary that changed most, whether or not they run here.";
    let mut blocks = vec![list(&changes.sentences), table(header, rows)];
    blocks.extend((changes.guessed && !changes.kernels.is_empty()).then(|| guess.into()));
    if let Some(diff) = changes.diffs.first() {
        let more = diff.text.lines().count().saturating_sub(MOST_DIFF_LINES) + diff.omitted_lines;
        let cut =
            if more > 0 { format!(", but for its last {}", count(more, "line")) } else { String::new() };
        blocks.push(format!(
            "The change in {}, with registers and addresses left out{cut}:",
            escape(&diff.kernel)
        ));
        blocks.push(fenced("diff", &diff.text.lines().take(MOST_DIFF_LINES).join("\n")));
    }
    blocks
}

fn system(case: &Case, project: Option<&Project>) -> Vec<String> {
    let mut facts = Vec::new();
    let machine = case.run.and_then(|run| run.machine.as_ref());
    if let Some(gpu) = case.run.and_then(|run| run.gpu.as_ref()) {
        let memory = model::units::bytes(gpu.memory_bytes as f64);
        facts.push(format!("GPU: {} (sm_{}, {} SMs, {memory})", gpu.name, gpu.sm, gpu.multiprocessors));
        let driver = machine.and_then(|it| it.driver.as_deref()).unwrap_or("version unknown");
        facts.push(format!("Driver: {driver}, for CUDA {}", Version::from_number(gpu.driver_cuda)));
    }
    if let Some(machine) = machine {
        facts.push(format!("OS: {}, Linux {}", machine.os, machine.kernel));
        facts.push(format!("CPU: {} ({})", machine.cpu, count(machine.cpus, "thread")));
    }
    facts.push(format!("Found with cuda-compare {}", case.record.format.tool));

    let describe = |(index, side): (usize, &Side)| {
        let built = side.toolchain();
        let flags = project.map_or(side.cell.flags.clone(), |it| it.builds[index].flags.for_nvcc());
        let variables = case.environment(side).into_iter();
        [
            side.cell.id.to_string(),
            built.map(|it| it.compiler.to_string()).unwrap_or_default(),
            built.map(|it| it.runtime.to_string()).unwrap_or_default(),
            built.map(|it| it.host_compiler.clone()).unwrap_or_default(),
            case.target(side).map(|it| it.to_string()).unwrap_or_default(),
            shell_words(flags),
            shell_words(variables.filter_map(|(name, value)| Some(format!("{name}={}", value?)))),
        ]
    };
    let [before, after] = [0, 1].map(|index| describe((index, &case.sides[index])));
    let labels = ["name", "nvcc", "CUDA runtime", "host compiler", "target", "flags", "environment"];
    let rows =
        itertools::izip!(labels, before, after).filter(|(_, old, new)| !old.is_empty() || !new.is_empty());
    let rows = rows.map(|(label, old, new)| [label.into(), old, new]);

    let versions = case.sides.iter().filter_map(|side| Some(&side.toolchain()?.compiler_text)).dedup();
    let versions = versions.map(|text| fenced("text", &format!("$ nvcc --version\n{text}")));
    [list(facts), table(["build", "before", "after"], rows)].into_iter().chain(versions).collect()
}

fn contents(package: &Package) -> String {
    let names = package.names().collect_vec();
    let folders = names.iter().chunk_by(|name| name.rsplit_once('/').map(|(folder, _)| folder));
    let (mut top, mut lines) = (Vec::new(), Vec::new());
    for (folder, names) in &folders {
        match folder {
            Some(folder) => {
                lines.push(format!("{folder}/: {}", names.map(|name| &name[folder.len() + 1..]).join(", ")));
            }
            None => top.extend(names.copied()),
        }
    }
    list((!top.is_empty()).then(|| top.join(", ")).into_iter().chain(lines))
}
