//! What a command and its descendants use, as `/proc` tells it. No cgroup is needed, so any user
//! has these limits.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidecell_core::limit::Limit;

const INTERVAL: Duration = Duration::from_millis(250);

pub(crate) fn can_hold(limit: Limit) -> bool {
    Path::new("/proc/thread-self/children").exists()
        && (limit != Limit::CommandWriteMb || Path::new("/proc/self/io").exists())
}

/// Stops a fork bomb between two looks. Only from Linux 5.14 does it count within a user namespace
/// alone.
pub(super) fn cap_processes(limit: u64) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release
        .split(['.', '-'])
        .take(2)
        .map_while(|part| part.parse().ok())
        .collect();
    // All of the plugin's commands count together, so a low limit is left to the watcher.
    let most = limit.max(Limit::CommandProcesses.default_value() as u64) * 2;
    if version[..] >= [5, 14][..]
        && getrlimit(Resource::Nproc)
            .current
            .is_none_or(|current| current > most)
    {
        let _ = setrlimit(
            Resource::Nproc,
            Rlimit {
                current: Some(most),
                maximum: Some(most),
            },
        );
    }
}

/// Waits until this process's descendants break one of `limits`.
pub(super) fn await_breach(limits: &[(Limit, u64)]) -> Limit {
    loop {
        std::thread::sleep(INTERVAL);
        let processes = descendants("self");
        let sum = |file: &str, labels: &[&str]| {
            processes
                .iter()
                .map(|pid| read_numbers(pid, file, labels))
                .sum::<u64>()
        };
        for &(limit, most) in limits {
            let is_broken = match limit {
                Limit::CommandProcesses => sum("status", &["Threads:"]) > most,
                // A parent's count takes in its children's, once it has reaped them.
                Limit::CommandWriteMb => sum("io", &["write_bytes:"]) > most,
                // Forked processes share pages. The second file counts those once, but is slow to
                // read.
                _ => {
                    sum("status", &["RssAnon:", "RssShmem:"]) << 10 > most
                        && sum("smaps_rollup", &["Pss_Anon:", "Pss_Shmem:"]) << 10 > most
                }
            };
            if is_broken {
                return limit;
            }
        }
    }
}

pub(super) fn descendants(pid: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut left = vec![pid.to_owned()];
    while let Some(pid) = left.pop() {
        for thread in std::fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children =
                std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            left.extend(children.split_whitespace().map(String::from));
        }
        found.push(pid);
    }
    found.split_off(1)
}

/// The sum of the lines with these labels.
fn read_numbers(pid: &str, file: &str, labels: &[&str]) -> u64 {
    let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let number = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|label| labels.contains(label))?;
        words.next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(number)
        .sum()
}
