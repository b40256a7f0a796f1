//! One launch of a program's kernel, as files that need none of the program.

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use judge::Verdict;
use launch_probe::driver;
use model::cell::Cell;
use model::cuda::Gpu;
use model::design::Design;
use model::quantity::change;
use model::result::Run;
use toolkits::Store;

use super::Request;
use super::case::Case;
use super::kit::shell_words;
use super::package::Package;
use crate::bundle::Bundle;
use crate::experiment::{Experiment, Overrides};
use crate::matrix::{Matrix, Name};
use crate::measure::replay::script::{self, Data};
use crate::plan::{self, Plan};
use crate::{build, replay};

pub const SCRIPT: &str = "launch/run.sh";
pub const SCRIPT_TEXT: &str = include_str!("kit/launch.sh");
/// Of each version, in each of the script's processes.
const ALLOWANCE_NS: f64 = 2e7;

/// Returns what the report is to say of it.
pub fn pack(
    case: &Case,
    program: &str,
    request: &Request,
    package: &mut Package,
    store: &Store,
) -> Result<String> {
    let run = case.run.filter(|_| case.benchmark().is_some()).context("the kernel was not timed")?;
    let gpus = driver::gpus().ok().context("that takes a GPU; run this there, with --bundle")?;
    let gpu = gpus.iter().rev().max_by_key(|it| run.gpu.as_ref().is_some_and(|timed| timed.name == it.name));
    let (gpu, scratch) = (gpu.context("there is no GPU")?, tempfile::tempdir()?);
    let bundle = match request.bundle {
        Some(bundle) => bundle.clone(),
        None if request.compile => {
            build::build(&plan_for(case, program, gpu, store)?, store, &scratch.path().join("bundle"))?
        }
        None => anyhow::bail!("name its bundle with --bundle"),
    };
    let mut source = Experiment::new(bundle, &Overrides::default())?;
    let [before, after] = case.sides.map(|it| it.cell);
    let cells = vec![
        Cell { against: None, ..before.clone() },
        Cell { against: Some(vec![before.id.clone()]), ..after.clone() },
    ];
    source.bundle.manifest.design =
        Design { thresholds: case.record.design.thresholds.clone(), ..Design::of(cells) };
    let runs = |cell: &Cell| {
        source
            .bundle
            .manifest
            .contents
            .programs
            .iter()
            .any(|it| it.name == program && it.cells.contains_key(&cell.id))
    };
    ensure!(
        runs(before) && runs(after) && is_as_measured(case, &source.bundle, program),
        "its kernels are not those that were measured; name their bundle with --bundle"
    );
    write(case, &source, run, gpu, request.with_data, package, store)
}

/// From the matrix in this folder.
fn plan_for(case: &Case, program: &str, gpu: &Gpu, store: &Store) -> Result<Plan> {
    let matrix = Matrix::find(None).ok().filter(|it| it.programs.iter().any(|it| it.name.0 == program));
    let matrix = matrix.context("run this beside its matrix.toml, or name its bundle with --bundle")?;
    let cells = case.sides.map(|it| it.cell);
    let toolkit = |name: &str| (name.to_owned(), matrix.custom.get(&Name(name.into())).cloned());
    let request = plan::Request {
        toolkits: cells.iter().map(|it| it.toolkit()).unique().map(toolkit).collect(),
        flag_sets: cells.iter().map(|it| (it.flag_set().into(), it.flags.clone())).unique().collect(),
        only: vec![program.into()],
        ..plan::Request::of(&matrix)
    };
    Ok(Plan { keeps_ingredients: true, ..plan::plan(&request, store, std::slice::from_ref(gpu))? })
}

fn is_as_measured(case: &Case, bundle: &Bundle, program: &str) -> bool {
    case.sides.iter().all(|side| {
        let [then, now] = [&case.record.contents, &bundle.manifest.contents].map(|it| {
            let own =
                it.code.builds_of(&side.cell.id).filter(|it| it.library.starts_with(&format!("{program}/")));
            own.flat_map(|it| &it.binary.kernels).map(|it| &it.digest).collect_vec()
        });
        now.iter().all(|it| then.contains(it))
    })
}

fn write(
    case: &Case,
    source: &Experiment,
    run: &Run,
    gpu: &Gpu,
    with_data: bool,
    package: &mut Package,
    store: &Store,
) -> Result<String> {
    let (bundle, data) = (&source.bundle, if with_data { Data::Captured } else { Data::MadeUp });
    let launch =
        replay::typical(source, run, &[case.name], case.sides[1].cell, gpu, store.cache_dir())?.remove(0);
    let launch = launch.map_err(|reason| anyhow!(reason))?;
    let replays = replay::in_cells(std::slice::from_ref(&launch), source, gpu, data)?;

    let (mut texts, mut codes, mut settings) =
        (Vec::new(), Vec::new(), String::from("# shellcheck shell=bash disable=SC2034\n"));
    let mut cubins = Vec::new();
    for side in &case.sides {
        let pieces = replay::pieces(&bundle.manifest.contents, &side.cell.id, gpu, |it| bundle.root.join(it));
        let code = replays[0].codes.get(&side.cell.id).context("only one side has the kernel")?;
        codes.push((side.role.into(), format!("{}.cubin", side.role), code));
        // What was compiled while the program ran is known only as machine code.
        let Some(piece) = launch.piece_among(&pieces) else {
            cubins.push((format!("launch/{}.cubin", side.role), launch.capture.shelf.get(&code.cubin)?));
            continue;
        };
        let ptx =
            piece.unit.ptx.as_ref().context(
                "its binaries hold no PTX of it; those that `remedy` builds do, unless under -rdc",
            )?;
        let flags = ptx.options.iter().map(|it| format!("-Xptxas={it}"));
        settings += &format!(
            "{}=({})\n",
            side.role,
            shell_words([format!("-arch={}", piece.unit.arch)].into_iter().chain(flags))
        );
        texts.push((format!("{}.ptx", side.role), ptx.only(&code.symbol).text));
    }
    let (capture, turns) = (&*launch.capture, ((ALLOWANCE_NS / launch.replayed_ns) as u32).clamp(2, 100));
    let words =
        script::opening([capture].into_iter()) + &script::launch(capture, &codes, data, "data/", turns)?;
    texts.extend([("launch.txt".into(), words), ("settings.sh".into(), settings)]);
    let (_, replayed) =
        replay::experiment(source, bundle.manifest.design.clone(), replays.clone(), None).judged(gpu)?;

    ensure!(
        cubins.iter().all(|it| package.can_hold(&it.1)),
        "its machine code holds your name or home folder; --keep NAME allows that"
    );
    cubins.into_iter().for_each(|(name, bytes)| package.add_own(&name, bytes));
    for (name, text) in texts {
        package.add(&format!("launch/{name}"), text.as_bytes())?;
    }
    for file in capture.files().filter(|it| with_data || **it == capture.arguments) {
        package.add_own(&format!("launch/data/{}", file.name), capture.shelf.get(file)?);
    }
    cuda_shim::REPLAYER_SOURCES
        .iter()
        .for_each(|(name, text)| package.add_own(&format!("launch/{name}"), *text));
    package.add_own(SCRIPT, SCRIPT_TEXT);

    let (what, advice) = match with_data {
        true => ("With the program's own memory, which is attached", ""),
        false => (
            "With made-up data, and only the arguments and pointers as in the program",
            " `repro --with-data` packs the real memory.",
        ),
    };
    let is_slower = case.comparisons.first().and_then(|it| it.ratio()).is_none_or(|it| it > 1.0);
    let wanted = if is_slower { Verdict::Slower } else { Verdict::Faster };
    let seen = replayed.first().context("it was not replayed")?;
    Ok(match seen.ratio() {
        Some(ratio) if seen.verdict() == wanted => format!(
            "{what}, the launch shows the change: {} {}.",
            change(ratio),
            report::words::interval(seen)
        ),
        Some(ratio) => format!("{what}, the launch does not show the change: {}.{advice}", change(ratio)),
        None => format!(
            "{what}, the launch does not show the change: {}.{advice}",
            seen.reason().unwrap_or_default()
        ),
    })
}
