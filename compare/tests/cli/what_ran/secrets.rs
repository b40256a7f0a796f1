//! Nothing private leaves the machine unless the matrix names it.

use super::{bundled_files_with, script_repository};
use crate::support::*;

/// Makes a lab whose project has files that are ignored, hidden or outside it. The two that its
/// matrix names hold `NAMED`, and all the others hold `PRIVATE`. Its script reads two of those
/// others. A bundle is copied to other machines, so tests search it for those two words.
fn lab_with_private_files() -> Lab {
    let lab = script_repository("run = 'python train.py weights.bin'\ndata = ['sets']");
    lab.write(
        "repo/train.py",
        "import os\nos.system('gpu ' + open('prod.env').read().split()[0])\nopen('home/key')",
    );
    lab.write(
        "repo/.gitignore",
        "id_rsa\n*.env\nservice-account.json\n*.bin\n",
    );
    for name in [
        "id_rsa",
        "prod.env",
        "config/service-account.json",
        "python/id_rsa",
        "../outside/key",
    ] {
        lab.write(&format!("repo/{name}"), "k:1:9000 PRIVATE");
    }
    lab.write("repo/weights.bin", "NAMED");
    lab.write("repo/sets/a.bin", "NAMED");
    lab.link("repo/home", "../outside");
    lab
}

/// Asserts that a bundle of a [`lab_with_private_files`] has the named files and no private one,
/// and that a run on this machine still sees them all.
fn assert_only_named_files_travel(lab: &Lab) {
    lab.run("build repo --offline -o bundle")
        .exits(0)
        .says("The bundle carries")
        // The first list is of the named files that travel, and the second of those left out.
        .says("outside the project: sets/a.bin, weights.bin")
        .says("config/service-account.json, home, id_rsa");
    assert_eq!(bundled_files_with(lab, "PRIVATE"), "");
    assert_eq!(bundled_files_with(lab, "NAMED").lines().count(), 2);
    lab.run("run repo --offline --budget 1ms")
        .exits(0)
        .says("train/k");
}

#[test]
fn a_bundle_of_a_repository_has_no_private_file_but_those_that_are_named() {
    let lab = lab_with_private_files();
    lab.commit("repo", "Start");
    lab.write("excludes", "*.pem");
    lab.git("-C repo config core.excludesFile ../excludes");
    lab.write("repo/keys/id.pem", "PRIVATE");
    lab.write("repo/.token", "PRIVATE");
    assert_only_named_files_travel(&lab);
}

#[test]
fn a_bundle_of_a_plain_folder_has_no_private_file_but_those_that_are_named() {
    let lab = lab_with_private_files();
    // Naming the folder `sets` does not name the hidden files in it.
    lab.write("repo/sets/.netrc", "k:1:9000 PRIVATE");
    lab.write("repo/.token", "PRIVATE");
    assert_only_named_files_travel(&lab);
}

/// The new cell fails on purpose, so that the report quotes what it printed.
#[test]
fn a_url_in_a_command_or_a_variable_is_masked_everywhere() {
    let lab = script_repository(
        "run = 'python -c pass; echo https://me:HUNTER2@example.org; gpu k:1:9000; exit $CODE'",
    );
    let env =
        "[env]\nold = { CODE = '0', STORE = 's3://b/a?signature=HUNTER2' }\nnew = { CODE = '1' }";
    lab.append("repo/matrix.toml", &format!("\n{env}"));
    lab.run("build repo --offline -o bundle").exits(0);
    assert_eq!(bundled_files_with(&lab, "HUNTER2"), "");
    for format in ["text", "markdown", "html", "json", "junit"] {
        let outcome = lab.run(&format!(
            "run repo --offline --all --budget 1ms --format {format} -o result.json"
        ));
        assert!(
            outcome.stdout.contains("example.org") || format == "junit",
            "{}",
            outcome.stdout
        );
        outcome.stdout_lacks("HUNTER2").stderr_lacks("HUNTER2");
        assert!(!lab.read("result.json").contains("HUNTER2"), "{format}");
    }
}

mod real_wheels {
    use std::net::{TcpListener, TcpStream};
    use std::process::{Child, Stdio};

    use itertools::Itertools;

    use super::*;
    use crate::what_ran::environments::real_wheels::{lab_importing_speed, publish_release};

    /// A web server for the lab's folder `served`, on the loopback interface. Dropping it stops it.
    struct Server {
        process: Child,
        port: u16,
    }

    impl Server {
        /// Serves the lab's folder `served` on a free port, as a package index whose URL can hold a
        /// secret. It waits until the server takes connections.
        fn start(lab: &Lab) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            drop(listener);
            let arguments = format!("-m http.server {port} --bind 127.0.0.1 --directory served");
            let process = lab
                .command("python3", &arguments)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            let server = Self { process, port };
            wait_until("the index is up", || {
                TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
            server
        }
    }

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }

    /// Writes a matrix with three environments that use pip's `index_options`. `good` has them in
    /// the matrix, and `in-file` in a requirements file. `bad` has a wrong path after the `port`,
    /// so that uv fails and quotes the URL. The options hold a secret, and these are the ways in
    /// which it could leak into a bundle or a report.
    fn write_matrix_using(lab: &Lab, index_options: &str, port: u16) {
        let words = index_options
            .split(' ')
            .map(|word| format!("{word:?}"))
            .join(", ");
        let wrong_words = words.replace(&port.to_string(), &format!("{port}/absent"));
        let matrix = format!(
            "[python]\n\
             good = {{ install = ['speed', {words}] }}\n\
             in-file = {{ install = ['-r', 'all.txt'] }}\n\
             bad = {{ install = ['speed==9', {wrong_words}] }}\n\
             [[programs]]\nname = 'train'\nrun = 'python train.py'"
        );
        lab.write("repo/matrix.toml", &matrix);
        let option_lines = index_options.replace(" --", "\n--");
        lab.write("repo/all.txt", &format!("{option_lines}\nspeed"));
    }

    #[test]
    fn an_indexs_secret_is_in_no_bundle_result_or_report() {
        let Some(lab) = lab_importing_speed("") else {
            return;
        };
        for folder in ["simple/speed", "t/HUNTER2/simple/speed", "flat"] {
            publish_release(&lab, &format!("served/{folder}"), "speed", 1);
        }
        let server = Server::start(&lab);
        let port = server.port;

        let with_token = format!("http://127.0.0.1:{port}/t/HUNTER2/simple");
        for index_options in [
            format!("--index-url http://me:HUNTER2@127.0.0.1:{port}/simple"),
            format!("--no-index --find-links http://127.0.0.1:{port}/flat/?token=HUNTER2"),
            format!("--index-url {with_token}"),
        ] {
            write_matrix_using(&lab, &index_options, port);
            lab.run("build repo -o bundle")
                .exits(4)
                .says("bad: uv:")
                .says("copy of all.txt has")
                .stderr_lacks("HUNTER2");
            assert_eq!(bundled_files_with(&lab, "HUNTER2"), "");
            lab.run("run repo --budget 1ms --format markdown -o result.json")
                .exits(0)
                .says("train/k")
                .stdout_lacks("HUNTER2")
                .stderr_lacks("HUNTER2");
            assert!(!lab.read("result.json").contains("HUNTER2"));
        }

        // The GPU machine can make the environments again only if it is given the token.
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --budget 1ms")
            .exits(4)
            .says("without its token");
        lab.with_env("UV_EXTRA_INDEX_URL", with_token)
            .run("measure bundle --budget 1ms")
            .exits(0)
            .says("train/k");
    }
}
