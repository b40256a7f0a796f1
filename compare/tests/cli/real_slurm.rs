//! `ci/slurm-nightly`, against a real Slurm of one node on the loopback interface.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

struct Cluster {
    folder: TempDir,
    daemons: Vec<Child>,
}

impl Cluster {
    fn start() -> Option<Self> {
        let (controller, node) = (needed("slurmctld")?, needed("slurmd")?);
        let mut cluster = Self { folder: TempDir::new().unwrap(), daemons: Vec::new() };
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller_port, node_port] = listeners.map(|it| it.local_addr().unwrap().port());
        let [user, host] = [["id", "-un"], ["hostname", "-s"]]
            .map(|[program, option]| succeed(Command::new(program).arg(option)).trim().to_owned());
        let state = cluster.folder.path().display();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller_port}\n\
             SlurmdPort={node_port}\nCommunicationParameters=NoInAddrAny,NoCtldInAddrAny\n\
             SlurmUser={user}\nSlurmdUser={user}\nAuthType=auth/none\nCredType=cred/none\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nReturnToService=2\n\
             SchedulerParameters=batch_sched_delay=0,sched_interval=1\nSlurmdParameters=config_overrides\n\
             StateSaveLocation={state}\nSlurmdSpoolDir={state}/spool\nSlurmctldPidFile={state}/controller.pid\n\
             SlurmdPidFile={state}/node.pid\nNodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2\n\
             PartitionName=all Nodes=node Default=YES\n"
        );
        std::fs::write(cluster.settings(), settings).unwrap();
        for daemon in [controller, node] {
            let mut daemon = cluster.command(daemon);
            cluster
                .daemons
                .push(daemon.arg("-D").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        }
        wait_until("the node is idle", || cluster.ask("sinfo", "--format=%t") == "idle");
        Some(cluster)
    }

    fn settings(&self) -> PathBuf {
        self.folder.path().join("slurm.conf")
    }

    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.env("SLURM_CONF", self.settings());
        command
    }

    fn ask(&self, program: &str, options: &str) -> String {
        Ran::of(self.command(program).arg("--noheader").args(options.split(' '))).out.trim().into()
    }

    fn night(&self, lab: &Lab) -> Command {
        let mut script = lab.command(in_repository("ci/slurm-nightly"), "matrix.toml sm_90 'our nights' 2");
        script.env("SLURM_CONF", self.settings());
        script
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("scancel").args(["--name=cuda-compare", "--signal=KILL", "--full"]).output();
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}

#[test]
fn a_job_array_is_merged_and_gated_and_a_killed_task_is_named() {
    let Some(cluster) = Cluster::start() else { return };
    let lab = Lab::double(&["12.4", "13.0"], "");
    let ran = Ran::of(cluster.night(&lab).env("DOUBLE_ENQUEUE_13_0", "1.1")).exits(1);
    ran.says("Slower: double/subject enqueue").says("shard 2 of 2");
    assert!(lab.read("our nights/history.html").contains("double/steady"));

    // The first shard has the benchmark that hangs.
    let mut night = cluster.night(&lab);
    night.env("DOUBLE_FAULT", "hang").stdout(Stdio::piped()).stderr(Stdio::piped());
    let night = night.spawn().unwrap();
    let first_task = || {
        let running = cluster.ask("squeue", "--states=RUNNING --array --format=%i");
        running.lines().find(|task| task.ends_with("_1")).map(str::to_owned)
    };
    wait_until("the first task runs", || first_task().is_some());
    succeed(cluster.command("scancel").args(["--signal=KILL", "--full"]).args(first_task()));
    Ran::from(night.wait_with_output().unwrap()).exits(3).says("shard 1 of 2 on Test Double is missing");
    assert_eq!(rows(&lab.json("history 'our nights'")["gpus"][0], "nights").len(), 2);
}
