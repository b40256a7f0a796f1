//! Each example triggers its cause, and only when the build really differs.

use itertools::Itertools;
use judge::explain::{Cause, Kind, Standing};
use judge::testing::Scene;
use model::code::{Binary, Trial};

use super::building::{STORE, build, example, toolkit};
use crate::read;

fn causes(old: &Binary, new: &Binary) -> Vec<Cause> {
    Scene::of_binaries([("old", old.clone()), ("new", new.clone())]).explain().causes
}

/// Returns the one cause that `flags` bring.
fn triggers(file: &str, usual: &str, flags: &str, kind: Kind) -> Cause {
    let (toolkit, files) = (toolkit("12.4"), [example(file)]);
    let [plain, changed, elsewhere] =
        [usual, flags, flags].map(|flags| build(&toolkit, &files, flags).read());
    assert_eq!(changed.kernels, elsewhere.kernels);
    assert!(causes(&changed, &elsewhere).is_empty());
    let found = causes(&plain, &changed);
    assert_eq!(found.iter().map(|cause| cause.kind).collect_vec(), [kind], "{found:#?}");
    found[0].clone()
}

#[test]
fn spills() {
    triggers("spills.cu", "-cubin", "-cubin -maxrregcount=24", Kind::Spills);
}

#[test]
fn occupancy() {
    let cause = triggers("occupancy.cu", "-cubin", "-cubin -DSUMS=96", Kind::Occupancy);
    assert!(
        cause.sentence.contains("assuming blocks of 256") && cause.try_flags[0].starts_with("-maxrregcount=")
    );
}

#[test]
fn a_function_that_is_not_inlined() {
    let cause = triggers("inlining.cu", "-cubin", "-cubin -DOUT_OF_LINE", Kind::LostInlining);
    assert!(
        cause.evidence.starts_with("damp is no longer inlined") && cause.try_flags.is_empty(),
        "{cause:?}"
    );
}

#[test]
fn narrow_loads() {
    let cause = triggers("load_width.cu", "-cubin", "-cubin -DALIGNMENT=4", Kind::NarrowLoads);
    assert!(cause.evidence.contains("1 × 128 → 4 × 32 bits"), "{cause:?}");
}

#[test]
fn double_arithmetic() {
    triggers("double.cu", "-cubin", "-cubin -DRATE=0.1", Kind::DoubleArithmetic);
}

#[test]
fn debugging_but_not_line_information() {
    triggers("build.cu", "-cubin -lineinfo", "-cubin -G", Kind::Debug);
}

#[test]
fn no_machine_code() {
    let cause = triggers("build.cu", "", "-arch=compute_75", Kind::NoMachineCode);
    assert_eq!(cause.try_flags, ["-gencode=arch=compute_80,code=sm_80"]);
}

#[test]
fn the_device_runtime() {
    triggers("device_runtime.cu", "", "-rdc=true", Kind::DeviceRuntime);
}

#[test]
fn another_host_compiler() {
    let ccbin = |version| format!("-ccbin={}", STORE.host_compiler_named(version).unwrap().path.display());
    let cause = triggers("build.cu", &ccbin("9.5"), &ccbin("12.4"), Kind::HostCompiler);
    assert!(cause.evidence.contains("gcc 9.5.0 → gcc 12.4.0"), "{cause:?}");
}

#[test]
fn rdc_loses_inlining_and_the_suggested_flag_restores_it() {
    let toolkit = toolkit("13.0");
    let files = ["relax.cu", "damp.cu", "damp.cuh"].map(|name| example(&format!("separate/{name}")));
    let built = |flags: &str| {
        let made = build(&toolkit, &files, flags);
        read(&made.cuobjdump, &made.path, &made.log).unwrap()
    };
    let (plain, separate) = (built(""), built("-rdc=true"));
    let flags = causes(&plain, &separate).remove(0).try_flags;
    assert_eq!(flags, ["-dlto"]);
    let tried = built("-rdc=true -dlto");
    assert!(!tried.separately_compiled);
    let mut scene = Scene::of_binaries([("plain", plain), ("rdc", separate), ("tried", tried)]);
    scene.code.trials.push(Trial::Remedy { cell: "tried".into(), of: "rdc".into(), flags });
    let found = scene.explain().causes.iter().map(|cause| (cause.kind, cause.standing)).collect_vec();
    assert_eq!(found, [(Kind::LostInlining, Standing::Confirmed)]);
}

#[test]
fn of_twenty_known_changes_the_right_cause_comes_first_in_at_least_seventeen_and_a_wrong_one_in_at_most_one()
{
    let files = [example("known.cu")];
    for (release, arch) in [("12.4", "sm_75"), ("12.4", "sm_86"), ("13.0", "sm_90"), ("13.0", "sm_120")] {
        let [old, new] = ["", "-DCHANGED"]
            .map(|it| build(&toolkit(release), &files, &format!("-cubin -arch={arch} {it}")).read());
        let found = causes(&old, &new);
        let first = found.iter().unique_by(|it| &it.subject);
        let is_right =
            |it: &&Cause| it.subject.replace('_', "").starts_with(&format!("{:?}", it.kind).to_lowercase());
        let (right, wrong): (Vec<_>, Vec<_>) = first.partition(is_right);
        let missed = new
            .kernels
            .iter()
            .map(|it| it.short())
            .filter(|it| found.iter().all(|cause| cause.subject != *it));
        let told = format!(
            "{arch}: {} right; none for {:?}; wrong: {:#?}",
            right.len(),
            missed.collect_vec(),
            wrong.iter().map(|it| &it.sentence).collect_vec()
        );
        println!("{told}");
        assert!(new.kernels.len() == 20 && right.len() >= 17 && wrong.len() <= 1, "{told}");
    }
}
