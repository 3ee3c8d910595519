//! Files. A guest holds no handle to any folder: it names paths, and the policy judges each.
//!
//! A path is resolved only to choose the grant. The file is then reached through that grant's own
//! handle, by steps that follow no link, so a guest that swaps a link in between gains nothing.

mod access;
mod folders;
mod locks;
mod replace;
pub(crate) mod scan;
mod whole;

pub(crate) use access::{FileAccess, OpenFiles};
pub(crate) use folders::make_folder;
pub use folders::make_granted_folders;
pub(crate) use folders::{FolderEntry, FolderHandles, open_options};
pub use locks::FileLock;
pub(crate) use locks::{ByteRange, is_locked, lock_database, open_to_lock};
pub(crate) use replace::WholeFile;
pub(crate) use whole::{read_file, replace_file, restore_env_files};
