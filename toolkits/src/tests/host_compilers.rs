//! The right host compiler is chosen, fetched or found.

use super::assert_fails_with;
use super::fixtures::{TestMachine, write};
use crate::channel::PLATFORM;
use crate::{Origin, Toolkit};

/// A test machine whose conda channel offers empty stand-ins for these versions of gcc, to see
/// which is chosen as the host compiler.
fn machine_with_gcc(versions: &[&str]) -> TestMachine {
    let mut machine = TestMachine::new();
    machine.publish(&format!("sysroot_{PLATFORM}"), "2.17", &[], &[]);
    let gxx = format!("bin/{}-conda-linux-gnu-g++", std::env::consts::ARCH);
    for version in versions {
        machine.publish(&format!("gxx_impl_{PLATFORM}"), version, &[], &[(&gxx, "")]);
    }
    machine
}

/// Installs a toolkit of this version, and describes it.
fn install_toolkit(machine: &TestMachine, version: &str) -> Toolkit {
    machine
        .offline_store(&[])
        .toolkit_at(Some(&machine.install(version, version)), &[])
        .unwrap()
}

/// All toolkits share one host compiler, so it is the newest gcc that each of them accepts. A limit
/// in a toolkit's `host_config.h` counts before the built-in table.
#[test]
fn the_strictest_toolkit_sets_the_limit() {
    let machine = machine_with_gcc(&["12.4.0", "13.3.0", "13.4.0", "15.2.0"]);
    let older = install_toolkit(&machine, "12.4.131");
    let newer = install_toolkit(&machine, "13.0.88");
    let store = machine.online_store(&[]);
    let compiler = store.host_compiler(&[&newer, &older]).unwrap();
    assert_eq!(
        (&*compiler.version, compiler.origin),
        ("13.4.0", Origin::Fetched)
    );
    assert!(compiler.path.is_file());
    assert_eq!(store.host_compiler(&[&newer]).unwrap().version, "15.2.0");

    write(
        &newer.root.join("include/crt/host_config.h"),
        "#if __GNUC__ > 12\n",
    );
    assert_eq!(
        store.host_compiler(&[&newer, &older]).unwrap().version,
        "12.4.0"
    );
}

/// If the channel's newest gcc is older than the toolkit allows, that one stays the host compiler,
/// so that later runs need not ask the channel again.
#[test]
fn a_choice_below_the_limit_is_remembered() {
    let mut machine = machine_with_gcc(&["12.4.0"]);
    let toolkit = install_toolkit(&machine, "13.0.88");
    let first = machine
        .online_store(&[])
        .host_compiler(&[&toolkit])
        .unwrap();
    machine.publish(&format!("gxx_impl_{PLATFORM}"), "15.2.0", &[], &[]);
    assert_eq!(
        machine
            .online_store(&[])
            .host_compiler(&[&toolkit])
            .unwrap(),
        first
    );
}

/// With no conda channel to fetch a gcc from, the host compiler must be one of the machine's own.
/// Here 14 is too new for CUDA 12.4, and the mock nvcc refuses a compiler that is marked
/// `unusable`.
#[test]
fn without_a_channel_the_newest_installed_one_that_works_is_taken() {
    let machine = machine_with_gcc(&[]);
    let toolkit = install_toolkit(&machine, "12.4.131");
    machine.remove_channel();
    assert_fails_with(
        machine.offline_store(&[]).host_compiler(&[&toolkit]),
        "no working gcc 13 or older",
    );

    for (name, answer) in [
        ("g++", "14.2.0"),
        ("g++-13", "13.3.0 # unusable"),
        ("g++-12", "12.2.0"),
    ] {
        write(
            &machine.root.join("programs").join(name),
            &format!("#!/bin/sh\necho {answer}"),
        );
    }
    for store in [machine.offline_store(&[]), machine.online_store(&[])] {
        let compiler = store.host_compiler(&[&toolkit]).unwrap();
        assert_eq!(
            (&*compiler.version, compiler.origin),
            ("12.2.0", Origin::Installed)
        );
    }
}

#[test]
fn a_name_is_a_version_a_program_or_a_path() {
    let machine = machine_with_gcc(&["9.4.0", "9.5.0", "13.4.0"]);
    let program = machine.root.join("programs/clang++");
    write(&program, "#!/bin/sh\necho 14.0.6");
    let store = machine.online_store(&[]);
    for (name, expected) in [
        ("9", "9.5.0"),
        ("9.4", "9.4.0"),
        ("clang++", "14.0.6"),
        (program.to_str().unwrap(), "14.0.6"),
    ] {
        assert_eq!(store.host_compiler_named(name).unwrap().version, expected);
    }
    assert_fails_with(store.host_compiler_named("1"), "(it has: 9.4, 9.5, 13.4)");
    assert_fails_with(
        store.host_compiler_named("absent"),
        "no host compiler `absent`",
    );
}
