use super::assert_fails_with;
use super::fixtures::{World, write};
use crate::channel::PLATFORM;
use crate::{Origin, Toolkit};

fn world_with_gcc(versions: &[&str]) -> World {
    let mut world = World::new();
    world.publish(&format!("sysroot_{PLATFORM}"), "2.17", &[], &[]);
    let gxx = format!("bin/{}-conda-linux-gnu-g++", std::env::consts::ARCH);
    for version in versions {
        world.publish(&format!("gxx_impl_{PLATFORM}"), version, &[], &[(&gxx, "")]);
    }
    world
}

fn toolkit(world: &World, version: &str) -> Toolkit {
    world.store(true, &[]).toolkit_at(Some(&world.install(version, version)), &[]).unwrap()
}

#[test]
fn the_strictest_toolkit_sets_the_limit() {
    let world = world_with_gcc(&["12.4.0", "13.3.0", "13.4.0", "15.2.0"]);
    let (older, newer) = (toolkit(&world, "12.4.131"), toolkit(&world, "13.0.88"));
    let store = world.store(false, &[]);
    let compiler = store.host_compiler(&[&newer, &older]).unwrap();
    assert_eq!((&*compiler.version, compiler.origin), ("13.4.0", Origin::Fetched));
    assert!(compiler.path.is_file());
    assert_eq!(store.host_compiler(&[&newer]).unwrap().version, "15.2.0");

    write(&newer.root.join("include/crt/host_config.h"), "#if __GNUC__ > 12\n");
    assert_eq!(store.host_compiler(&[&newer, &older]).unwrap().version, "12.4.0");
}

#[test]
fn a_choice_below_the_limit_is_remembered() {
    let mut world = world_with_gcc(&["12.4.0"]);
    let toolkit = toolkit(&world, "13.0.88");
    let first = world.store(false, &[]).host_compiler(&[&toolkit]).unwrap();
    world.publish(&format!("gxx_impl_{PLATFORM}"), "15.2.0", &[], &[]);
    assert_eq!(world.store(false, &[]).host_compiler(&[&toolkit]).unwrap(), first);
}

#[test]
fn without_a_channel_the_newest_installed_one_that_works_is_taken() {
    let world = world_with_gcc(&[]);
    let toolkit = toolkit(&world, "12.4.131");
    world.remove_channel();
    assert_fails_with(world.store(true, &[]).host_compiler(&[&toolkit]), "no working gcc 13 or older");

    for (name, answer) in [("g++", "14.2.0"), ("g++-13", "13.3.0 # unusable"), ("g++-12", "12.2.0")] {
        write(&world.root.join("programs").join(name), &format!("#!/bin/sh\necho {answer}"));
    }
    for offline in [true, false] {
        let compiler = world.store(offline, &[]).host_compiler(&[&toolkit]).unwrap();
        assert_eq!((&*compiler.version, compiler.origin), ("12.2.0", Origin::Installed));
    }
}

#[test]
fn a_name_is_a_version_a_program_or_a_path() {
    let world = world_with_gcc(&["9.4.0", "9.5.0", "13.4.0"]);
    let program = world.root.join("programs/clang++");
    write(&program, "#!/bin/sh\necho 14.0.6");
    let store = world.store(false, &[]);
    for (name, expected) in
        [("9", "9.5.0"), ("9.4", "9.4.0"), ("clang++", "14.0.6"), (program.to_str().unwrap(), "14.0.6")]
    {
        assert_eq!(store.host_compiler_named(name).unwrap().version, expected);
    }
    assert_fails_with(store.host_compiler_named("1"), "(it has: 9.4, 9.5, 13.4)");
    assert_fails_with(store.host_compiler_named("absent"), "no host compiler `absent`");
}
