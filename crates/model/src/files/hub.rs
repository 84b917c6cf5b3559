//! A model repository on the Hugging Face hub, behind the standard cache.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How long the hub may take to answer, unless `HF_HUB_ETAG_TIMEOUT` says otherwise.
const PATIENCE_SECONDS: u64 = 30;

pub struct Repository {
    remote: HFRepositorySync<RepoTypeModel>,
    /// The commit of the first file found. Later files come from it too, so revisions never mix.
    commit: OnceLock<String>,
    /// Why only the cache is used, once that is so.
    obstacle: OnceLock<String>,
}

pub fn is_id(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

impl Repository {
    pub fn new(id: &str) -> Result<Self> {
        let (owner, name) = hf_hub::split_id(id);
        let offline = std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let obstacle = OnceLock::new();
        if offline {
            obstacle.get_or_init(|| "HF_HUB_OFFLINE forbids a download: unset it".into());
        }
        let remote = HFClientSync::new()?.model(owner, name);
        Ok(Self { remote, commit: OnceLock::new(), obstacle })
    }

    pub fn id(&self) -> String {
        self.remote.repo_path()
    }

    pub fn obstacle(&self) -> Option<&String> {
        self.obstacle.get()
    }

    /// The file's place in the cache. `None` if the repository has no such file, or if it is not
    /// cached and there is an [obstacle](Self::obstacle): a cached model must start without the hub.
    /// What the cache knows is never asked of the network.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let (id, commit) = (self.id(), self.commit.get());
        let request = self.remote.download_file().filename(name).maybe_revision(commit);
        let mut found = request.local_files_only(true).send();
        if matches!(found, Err(HFError::LocalEntryNotFound { .. })) && self.obstacle().is_none() {
            found = self.download_in_turn(name);
        }
        let obstacle = match found {
            Ok(path) => {
                let snapshot = path.parent().and_then(|snapshot| snapshot.file_name());
                self.commit.get_or_init(|| snapshot.unwrap_or_default().to_string_lossy().into());
                return Ok(Some(path));
            }
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {
                return Ok(None);
            }
            Err(HFError::Io(error)) => {
                let cache = hf_hub::resolve_cache_dir();
                bail!("cannot save {name} of {id} in {}: {error}", cache.display())
            }
            Err(HFError::AuthRequired { .. } | HFError::Forbidden { .. }) => {
                "the hub refuses it. Check the spelling; for a gated or private model, accept its \
                 terms and set HF_TOKEN"
                    .into()
            }
            Err(error) => format!(
                "the download failed: {}. Check the network (HTTPS_PROXY and HF_ENDPOINT apply) \
                 and try again, or name a folder that holds the model",
                anyhow!(error).root_cause()
            ),
        };
        if commit.is_some() {
            tracing::warn!("going on with the cached files of {id}, without {name}: {obstacle}");
        }
        self.obstacle.get_or_init(|| obstacle);
        Ok(None)
    }

    /// Replicas share a cache, and hf-hub waits only 10 s for another one's download.
    fn download_in_turn(&self, name: &str) -> HFResult<PathBuf> {
        loop {
            match self.download(name) {
                Err(HFError::CacheLockTimeout { path }) => {
                    tracing::info!("waiting for another process, which is downloading {name}");
                    File::open(path)?.lock_shared()?;
                }
                result => return result,
            }
        }
    }

    /// hf-hub's first request has no timeout, and behind a firewall that drops packets it hangs.
    /// So it runs on a thread that can be left behind.
    fn download(&self, name: &str) -> HFResult<PathBuf> {
        let (answered, answer) = channel();
        let progress =
            Download { name: format!("{}/{name}", self.id()), bar: OnceLock::new(), answered };
        let (remote, commit, name) =
            (self.remote.clone(), self.commit.get().cloned(), name.to_owned());
        let download = std::thread::spawn(move || {
            remote.download_file().filename(name).maybe_revision(commit).progress(progress).send()
        });
        let seconds = std::env::var("HF_HUB_ETAG_TIMEOUT").ok().and_then(|it| it.parse().ok());
        let seconds = seconds.unwrap_or(PATIENCE_SECONDS);
        if answer.recv_timeout(Duration::from_secs(seconds)) == Err(RecvTimeoutError::Timeout) {
            return Err(HFError::Other(format!("the hub gave no answer in {seconds} s")));
        }
        download.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// A bar on a terminal, and a log line everywhere.
struct Download {
    name: String,
    bar: OnceLock<ProgressBar>,
    /// Sent to when the transfer starts, and dropped when the request ends.
    answered: Sender<()>,
}

impl Download {
    fn start(&self, bytes: u64) -> ProgressBar {
        let _ = self.answered.send(());
        tracing::info!("downloading {} ({})", self.name, indicatif::DecimalBytes(bytes));
        let template = "{wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta} left";
        let style = ProgressStyle::with_template(template).expect("a valid template");
        ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear)
    }
}

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => {
                self.bar.get_or_init(|| self.start(*total_bytes));
                0
            }
            DownloadEvent::Progress { files } => files.iter().map(|f| f.bytes_completed).sum(),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => *bytes_completed,
            DownloadEvent::Complete => return,
        };
        if let Some(bar) = self.bar.get() {
            bar.set_position(done.max(bar.position()));
        }
    }
}
