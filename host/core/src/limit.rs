//! How much a call, and all calls together, may use.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MIB: u64 = 1 << 20;
pub const DEFAULT_TABLE_ELEMENTS: usize = 200_000;

/// A limit on one call. Its name in the config file is the variant's, in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Wall-clock time, not counting the queue.
    TimeoutSeconds,
    /// The shorter time for an `edits` call, which others wait for.
    EditTimeoutSeconds,
    /// All linear memories together.
    MemoryMb,
    /// All tables together.
    TableElements,
    /// Files, streams and other resources that are open at once.
    Handles,
    /// Streamed output, standard error and progress messages.
    OutputMb,
    /// What the call returns.
    ResultMb,
    /// Bytes written to files.
    WriteMb,
    /// Files and folders created, changed, moved or removed.
    FilesWritten,
    /// HTTP requests.
    HttpRequests,
    /// HTTP bodies, sent and received.
    HttpMb,
    /// The memory that one native command and its descendants hold.
    CommandMemoryMb,
    /// Their processes and threads at one time.
    CommandProcesses,
    /// The bytes that they write to files.
    CommandWriteMb,
    /// The size of the plugin's private folder.
    DataMb,
}

impl Limit {
    /// The value that holds unless another is set. It is far above what honest tools need, and far
    /// below what would hurt the host.
    pub fn default_value(self) -> f64 {
        match self {
            Self::TimeoutSeconds => 600.0,
            Self::EditTimeoutSeconds => 30.0,
            Self::MemoryMb => 1024.0,
            Self::TableElements => DEFAULT_TABLE_ELEMENTS as f64,
            Self::Handles | Self::HttpRequests => 1_000.0,
            Self::OutputMb => 64.0,
            Self::ResultMb => 8.0,
            Self::WriteMb => 1024.0,
            Self::FilesWritten => 10_000.0,
            Self::HttpMb | Self::DataMb => 256.0,
            Self::CommandMemoryMb => (machine_memory() / 4 * 3 / MIB) as f64,
            Self::CommandProcesses => 8_192.0,
            Self::CommandWriteMb => 102_400.0,
        }
    }

    fn unit(self) -> f64 {
        match self {
            Self::MemoryMb | Self::OutputMb | Self::ResultMb | Self::WriteMb | Self::HttpMb => {
                MIB as f64
            }
            Self::CommandMemoryMb | Self::CommandWriteMb | Self::DataMb => MIB as f64,
            _ => 1.0,
        }
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Values for some [`Limit`]s. The others keep their defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Limits(BTreeMap<Limit, Positive>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
struct Positive(f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, &'static str> {
        if value > 0.0 {
            Ok(Self(value))
        } else {
            Err("a limit must be a number above 0")
        }
    }
}

impl Limits {
    /// Sets one limit. A value that is not above zero allows nothing.
    pub fn with(mut self, limit: Limit, value: f64) -> Self {
        self.0.insert(limit, Positive(value.max(0.0)));
        self
    }

    /// The value in force.
    pub fn get(&self, limit: Limit) -> f64 {
        self.0
            .get(&limit)
            .map_or(limit.default_value(), |value| value.0)
    }

    /// The limits that are set.
    pub fn iter(&self) -> impl Iterator<Item = (Limit, f64)> {
        self.0.iter().map(|(limit, value)| (*limit, value.0))
    }

    /// Whether no limit is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These limits, with the values that `other` sets in place of their own.
    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.0.extend(&other.0);
        self
    }

    /// The lower value of each limit.
    pub fn capped_by(&self, other: &Self) -> Self {
        let mut capped = Self::default();
        for &limit in self.0.keys().chain(other.0.keys()) {
            let lower = self.get(limit).min(other.get(limit));
            capped.0.insert(limit, Positive(lower));
        }
        capped
    }

    /// The value in force as a whole number. A size is in bytes.
    pub fn amount(&self, limit: Limit) -> u64 {
        (self.get(limit) * limit.unit()) as u64
    }
}

/// The `[host]` table of the config file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HostLimits {
    /// Calls that run at once.
    pub concurrency: NonZeroU32,
    /// Of those, calls that may spawn commands.
    pub commands: NonZeroU32,
    /// All guests' memory together; three quarters of the machine's if absent.
    pub total_memory_mb: Option<NonZeroU32>,
    pub component_mb: u32,
    pub compile_seconds: u32,
}

impl Default for HostLimits {
    fn default() -> Self {
        const CONCURRENCY: NonZeroU32 = NonZeroU32::new(10_000).unwrap();
        const COMMANDS: NonZeroU32 = NonZeroU32::new(512).unwrap();
        Self {
            concurrency: CONCURRENCY,
            commands: COMMANDS,
            total_memory_mb: None,
            component_mb: 128,
            compile_seconds: 300,
        }
    }
}

impl HostLimits {
    pub fn check_component_size(&self, bytes: u64) -> anyhow::Result<()> {
        let limit = self.component_mb;
        anyhow::ensure!(
            bytes <= u64::from(limit) * MIB,
            "it is over the limit component_mb = {limit}. {RAISE_HOST_LIMIT}"
        );
        Ok(())
    }
}

pub const RAISE_HOST_LIMIT: &str = "Raise it under [host] in the config file";

/// In bytes. In a container, it is that container's share.
pub fn machine_memory() -> u64 {
    static BYTES: LazyLock<u64> = LazyLock::new(|| {
        // SAFETY: `sysconf` only reads a setting, and takes no pointer.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
        let machine = u64::try_from(pages).map_or(4096 * MIB, |pages| {
            pages * rustix::param::page_size() as u64
        });
        let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
        container
            .and_then(|text| text.trim().parse().ok())
            .map_or(machine, |most| machine.min(most))
    });
    *BYTES
}

/// A century stands for "never", so that a deadline can always be computed.
pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(3e9)).unwrap_or_default()
}
