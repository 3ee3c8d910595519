//! Deals the files of one walk out to threads, and puts what they find back in order.

use std::fs::File;
use std::io;
use std::iter::Enumerate;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use ignore::overrides::{Override, OverrideBuilder};
use rustix::fs::OFlags;
use tidecell_core::sync::lock;
use tidecell_policy::files::locate_for_guest;
use tokio::sync::Semaphore;

use super::lines::{Line, LineFinder, LineQuery};
use super::walk::{Entry, Kind, Walk};
use crate::capability::files::access::FileAccess;

/// How many files a thread takes at once, so that it seldom waits for the walk.
const BATCH_SIZE: usize = 16;
const MAX_THREADS: usize = 12;
const MAX_GLOB_BYTES: usize = 16 << 10;

/// For all scans together, beside the one thread that each has.
static SPARE_THREADS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new(cores.min(MAX_THREADS) - 1)
});

pub(crate) struct Query {
    pub path: String,
    pub globs: Vec<String>,
    /// `None` only lists.
    pub lines: Option<LineQuery>,
    pub total_bytes: usize,
}

pub(crate) enum Finding {
    Lines(Vec<Line>),
    Link(String),
    Skipped(String),
}

pub(crate) enum ScanError {
    Path(io::Error),
    Glob(String),
    Pattern(String),
}

/// By path, and whether there would have been more.
type Findings = (Vec<(String, Finding)>, bool);

pub(crate) async fn scan(files: &Arc<FileAccess>, query: Query) -> Result<Findings, ScanError> {
    let open = |files: &FileAccess| {
        let monitor = &files.monitor;
        let path = monitor.policy.base.workspace.join(&query.path);
        let path = locate_for_guest(monitor, path, false)?;
        let real = monitor.policy.base.resolve(&path, true)?;
        Ok((files.open(&real, false)?, real))
    };
    let ((root, metadata), real) = files.asking(open).await.map_err(ScanError::Path)?;
    let work =
        move |files: &FileAccess| Ok(Scan::run(files, &query, root, metadata.is_dir(), real));
    files.in_background(work).await.map_err(ScanError::Path)?
}

struct NumberedFinding {
    /// Where its file came in the walk.
    index: usize,
    path: String,
    finding: Finding,
}

struct Scan<'a> {
    files: &'a FileAccess,
    query: &'a Query,
    globs: Override,
    /// The size of all that has been found. Files are dealt out in order, so once it is enough, no
    /// later one matters.
    found_bytes: AtomicUsize,
}

impl Scan<'_> {
    fn run(
        files: &FileAccess,
        query: &Query,
        root: File,
        is_folder: bool,
        real: PathBuf,
    ) -> Result<Findings, ScanError> {
        let mut finder = query
            .lines
            .as_ref()
            .map(LineFinder::new)
            .transpose()
            .map_err(ScanError::Pattern)?;
        let globs = globs(&query.globs).map_err(ScanError::Glob)?;
        let scan = Scan {
            files,
            query,
            globs,
            found_bytes: AtomicUsize::new(0),
        };
        if !is_folder {
            if !scan.is_wanted(query.path.as_ref()) {
                return Ok((Vec::new(), false));
            }
            let finding = scan.search(&mut finder, &query.path, || Ok(root));
            return Ok(scan.truncate(finding.map(|finding| (query.path.clone(), finding))));
        }

        let walk = Walk::new(files, root, &real).map_err(ScanError::Path)?;
        let walk = Mutex::new(walk.enumerate());
        let mut found = scan.work_in_parallel(&walk, finder);
        found.sort_unstable_by_key(|found| found.index);
        Ok(scan.truncate(found.into_iter().map(|found| (found.path, found.finding))))
    }

    /// Works on this thread, and on as many spare ones as there are.
    fn work_in_parallel(
        &self,
        walk: &Mutex<Enumerate<Walk>>,
        finder: Option<LineFinder>,
    ) -> Vec<NumberedFinding> {
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            // Listing is all walking, which one thread does at a time.
            while finder.is_some()
                && helpers.len() < MAX_THREADS
                && let Ok(permit) = SPARE_THREADS.try_acquire()
            {
                let finder = finder.clone();
                let help = move || {
                    let found = self.work(walk, finder);
                    drop(permit);
                    found
                };
                let Ok(helper) = std::thread::Builder::new().spawn_scoped(scope, help) else {
                    break;
                };
                helpers.push(helper);
            }
            let mut found = self.work(walk, finder);
            for helper in helpers {
                match helper.join() {
                    Ok(more) => found.extend(more),
                    Err(panic) => std::panic::resume_unwind(panic),
                }
            }
            found
        })
    }

    fn work(
        &self,
        walk: &Mutex<Enumerate<Walk>>,
        mut finder: Option<LineFinder>,
    ) -> Vec<NumberedFinding> {
        let mut found = Vec::new();
        while self.found_bytes.load(Relaxed) <= self.query.total_bytes {
            let batch: Vec<_> = lock(walk).by_ref().take(BATCH_SIZE).collect();
            if batch.is_empty() {
                break;
            }
            let mut batch_bytes = 0;
            for (index, entry) in batch {
                if batch_bytes > self.query.total_bytes
                    || self.files.monitor.check_running().is_err()
                {
                    return found;
                }
                if let Some((path, finding)) = self.look_at(entry, &mut finder) {
                    let bytes = size(&path, &finding);
                    batch_bytes += bytes;
                    self.found_bytes.fetch_add(bytes, Relaxed);
                    found.push(NumberedFinding {
                        index,
                        path,
                        finding,
                    });
                }
            }
        }
        found
    }

    fn look_at(
        &self,
        Entry { folder, name, kind }: Entry,
        finder: &mut Option<LineFinder>,
    ) -> Option<(String, Finding)> {
        let relative = folder.relative.join(&name);
        let path = Path::new(&self.query.path).join(&relative);
        let is_wanted = self.is_wanted(&path) || self.is_wanted(&relative);
        let path = path.to_string_lossy().into_owned();
        let finding = match kind {
            Kind::Closed(error) => Finding::Skipped(error.to_string()),
            _ if !is_wanted => return None,
            // What it leads to is searched under its own name.
            Kind::Link if finder.is_some() => return None,
            Kind::Link => Finding::Link(folder.link_target(&name).ok()?.to_string_lossy().into()),
            Kind::File => self.search(finder, &path, || {
                let secrets = &self.files.monitor.policy.base.secrets;
                secrets.learn(&folder.real.join(&name));
                folder.open(self.files, &name, OFlags::empty())
            })?,
        };
        Some((path, finding))
    }

    /// The globs filter what the walk gives: as overrides, they would bring ignored files back.
    fn is_wanted(&self, path: &Path) -> bool {
        !self.globs.matched(path, false).is_ignore()
    }

    fn search(
        &self,
        finder: &mut Option<LineFinder>,
        path: &str,
        open: impl FnOnce() -> io::Result<File>,
    ) -> Option<Finding> {
        let Some(finder) = finder else {
            return Some(Finding::Lines(Vec::new()));
        };
        match open()
            .and_then(|file| finder.find(file, &self.files.monitor, path, self.query.total_bytes))
        {
            Ok(Some(lines)) => (!lines.is_empty()).then_some(Finding::Lines(lines)),
            Ok(None) if path == self.query.path => Some(Finding::Skipped("it is binary".into())),
            Ok(None) => None,
            Err(error) => Some(Finding::Skipped(error.to_string())),
        }
    }

    /// How far the threads got past the limit differs from run to run, and the result must not.
    fn truncate(&self, found: impl IntoIterator<Item = (String, Finding)>) -> Findings {
        let mut kept = Vec::new();
        let mut bytes = 0;
        for (path, finding) in found {
            bytes += size(&path, &finding);
            kept.push((path, finding));
            if bytes > self.query.total_bytes {
                return (kept, true);
            }
        }
        (kept, false)
    }
}

fn size(path: &str, finding: &Finding) -> usize {
    match finding {
        Finding::Lines(lines) => lines
            .iter()
            .map(|line| line.size(path))
            .sum::<usize>()
            .max(path.len()),
        Finding::Link(text) | Finding::Skipped(text) => path.len() + text.len(),
    }
}

fn globs(globs: &[String]) -> Result<Override, String> {
    if globs.iter().map(|glob| glob.len() + 1).sum::<usize>() > MAX_GLOB_BYTES {
        return Err(format!("the globs take over {MAX_GLOB_BYTES} bytes"));
    }
    let mut wanted = OverrideBuilder::new(".");
    for glob in globs {
        wanted.add(glob).map_err(|error| error.to_string())?;
    }
    wanted.build().map_err(|error| error.to_string())
}
