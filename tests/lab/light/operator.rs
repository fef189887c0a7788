//! One `stretchplane run` process, and the faults that can befall it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use parking_lot::Mutex;

use crate::lab::{Cluster, Lab, Metrics, Process, Result, Run, free_address, http, tools};

/// One replica of one member. The public fields are its flags, and are read at each start.
pub struct Operator {
    /// The binary, which is the one under test unless it is changed.
    pub program: PathBuf,
    /// `--member`.
    pub member: String,
    /// `--replica-name`, which also names its log.
    pub replica: String,
    /// `--peer`, as names and addresses.
    pub peers: Vec<(String, SocketAddr)>,
    /// `--listen`.
    pub listen: SocketAddr,
    /// `--http`.
    pub http: SocketAddr,
    /// `--tls-dir`.
    pub tls_dir: PathBuf,
    /// `--kubeconfig`.
    pub kubeconfig: PathBuf,
    /// Any further arguments.
    pub arguments: Vec<String>,
    /// Any environment variables.
    pub environment: Vec<(String, String)>,
    lab: Lab,
    process: Mutex<Option<Arc<Process>>>,
    frozen: AtomicBool,
}

impl Lab {
    /// Runs `stretchplane bootstrap`, and returns the folder that has one folder a member.
    /// Run again, it keeps the CA.
    pub async fn issue_certificates(&self, members: &[&str]) -> Result<PathBuf> {
        let dir = self.certificates();
        let mut bootstrap = self.stretchplane();
        bootstrap.arg("bootstrap").arg("--output-dir").arg(&dir);
        bootstrap.args(members.iter().flat_map(|member| ["--member", member]));
        bootstrap.run().await?;
        Ok(dir)
    }

    fn certificates(&self) -> PathBuf {
        self.dir().join("pki")
    }
}

impl Operator {
    /// The first replica of a group of one, not started, with the certificate that
    /// [`Lab::issue_certificates`] writes for the cluster's name.
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let member = cluster.name.to_string();
        let listen = free_address()?;
        Ok(Self {
            program: tools::stretchplane(),
            replica: format!("{member}-0"),
            peers: vec![(member.clone(), listen)],
            listen,
            http: free_address()?,
            tls_dir: cluster.lab.certificates().join(&member),
            kubeconfig: cluster.kubeconfig().into(),
            arguments: Vec::new(),
            environment: Vec::new(),
            member,
            lab: cluster.lab.clone(),
            process: Mutex::default(),
            frozen: AtomicBool::default(),
        })
    }

    /// Another replica of the same member, on ports of its own, not started.
    pub fn sibling(&self, replica: &str) -> Result<Self> {
        Ok(Self {
            program: self.program.clone(),
            member: self.member.clone(),
            replica: replica.into(),
            peers: self.peers.clone(),
            listen: free_address()?,
            http: free_address()?,
            tls_dir: self.tls_dir.clone(),
            kubeconfig: self.kubeconfig.clone(),
            arguments: self.arguments.clone(),
            environment: self.environment.clone(),
            lab: self.lab.clone(),
            process: Mutex::default(),
            frozen: AtomicBool::default(),
        })
    }

    /// Its command line, for a test that expects it to end by itself.
    pub fn command(&self) -> Command {
        let mut command = tools::command(&self.program, self.lab.dir());
        command.current_dir(self.lab.dir());
        command.args(["run", "--member", &self.member]);
        command.args(["--replica-name", &self.replica]);
        command.args(["--listen", &self.listen.to_string()]);
        command.args(["--http", &self.http.to_string()]);
        command.arg("--tls-dir").arg(&self.tls_dir);
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        for (name, address) in &self.peers {
            command.args(["--peer", &format!("{name}={address}")]);
        }
        command.args(&self.arguments).envs(self.environment.clone());
        command
    }

    /// Starts it, or starts it again, and waits until it serves HTTP.
    pub async fn start(&self) -> Result {
        let previous = self.process.lock().clone();
        let running = previous.is_some_and(|process| process.status().is_none());
        ensure!(!running, "{} already runs", self.replica);
        let process = self.lab.spawn(&self.replica, &mut self.command())?;
        *self.process.lock() = Some(process.clone());
        self.frozen.store(false, Ordering::Relaxed);
        let what = format!("{} to serve HTTP", self.replica);
        process.until(&what, async || self.metrics().await).await?;
        Ok(())
    }

    /// Its latest run.
    ///
    /// # Panics
    /// If it was never started.
    pub fn process(&self) -> Arc<Process> {
        let process = self.process.lock().clone();
        process.unwrap_or_else(|| panic!("{} was never started", self.replica))
    }

    /// Whether it was started, has not ended, and is not frozen.
    pub fn is_awake(&self) -> bool {
        let process = self.process.lock().clone();
        process.is_some_and(|process| process.status().is_none())
            && !self.frozen.load(Ordering::Relaxed)
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// SIGTERM, and then waits for it to end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.process().terminate();
        self.process().exited().await
    }

    /// SIGSTOP.
    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::Relaxed);
        self.process().freeze();
    }

    /// SIGCONT.
    pub fn thaw(&self) {
        self.process().thaw();
        self.frozen.store(false, Ordering::Relaxed);
    }

    /// All that its latest run has printed.
    pub fn log(&self) -> String {
        self.process().log()
    }

    /// Makes [`Operator::writes`] work, from the next start.
    pub fn log_writes(&mut self) {
        let level = "info,stretchplane::cluster::fence=debug";
        (self.environment).push(("STRETCHPLANE_LOG_LEVEL".into(), level.into()));
    }

    /// Its writes to these kinds. The API server's counters would count Kubernetes' own too.
    pub fn writes(&self, kinds: &[&str]) -> Vec<String> {
        let log = self.log();
        let written = (log.lines()).filter_map(|line| Some(line.split_once("wrote ")?.1));
        let is_meant = |what: &&str| what.split(' ').next().is_some_and(|it| kinds.contains(&it));
        written.filter(is_meant).map(String::from).collect()
    }

    /// Waits for its latest run to print a line that contains `text`, and returns that line.
    pub async fn logged(&self, text: &str) -> Result<String> {
        self.process().logged(text).await
    }

    /// One of its pages, which must answer with success.
    pub async fn get(&self, path: &str) -> Result<String> {
        http::get(self.http, path).await
    }

    /// One scrape.
    pub async fn metrics(&self) -> Result<Metrics> {
        self.get("/metrics").await?.parse()
    }
}
