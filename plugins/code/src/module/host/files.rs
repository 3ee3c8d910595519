//! Files. A failure is thrown with Node's `code`.

use std::cell::RefCell;
use std::fs::{self, File, FileType, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rquickjs::convert::List;
use rquickjs::{Ctx, Exception, Function, Object, Result};
use tidecell_sdk::{files, locks};

use super::handles::Handles;
use super::{Bytes, copy};

const BAD_DESCRIPTOR: i32 = 8;
const IS_FOLDER: i32 = 31;
/// In WASI's numbering.
const CODES: [(i32, &str); 11] = [
    (2, "EACCES"),
    (BAD_DESCRIPTOR, "EBADF"),
    (20, "EEXIST"),
    (28, "EINVAL"),
    (IS_FOLDER, "EISDIR"),
    (32, "ELOOP"),
    (37, "ENAMETOOLONG"),
    (44, "ENOENT"),
    (54, "ENOTDIR"),
    (55, "ENOTEMPTY"),
    (75, "EXDEV"),
];
/// The contract's own functions fail only in words.
const WORDS: [(&str, &str); 4] = [
    ("No such file", "ENOENT"),
    ("Permission denied", "EACCES"),
    ("Is a directory", "EISDIR"),
    ("Not a directory", "ENOTDIR"),
];

thread_local! {
    static FILES: RefCell<Handles<File>> = const { RefCell::new(Handles::new()) };
    static LOCKS: RefCell<Handles<locks::Lock>> = const { RefCell::new(Handles::new()) };
}

pub fn add<'js>(host: &Object<'js>) -> Result<()> {
    offer! {
        host,
        read: |context: Ctx<'js>, path: String| {
            Bytes::new(context.clone(), on_path(&context, &path, read)?)
        },
        write: |context: Ctx<'js>, path: String, bytes: Bytes<'js>| {
            or_throw(&context, files::replace(&path, &copy(&bytes), None).map_err(io::Error::other))
        },
        stat: |context: Ctx<'js>, path: String, follows: bool| {
            let stat = if follows { fs::metadata } else { fs::symlink_metadata };
            describe(&context, &on_path(&context, &path, stat)?)
        },
        list: |context: Ctx<'js>, path: String| on_path(&context, &path, list),
        makeFolder: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::create_dir),
        makeFolders: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::create_dir_all),
        remove: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::remove_file),
        removeFolder: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::remove_dir),
        rename: |context: Ctx<'js>, from: String, to: String| {
            on_path(&context, &from, |from| fs::rename(from, in_workspace(&to)))
        },
        readLink: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::read_link).map(text),
        realPath: |context: Ctx<'js>, path: String| on_path(&context, &path, fs::canonicalize).map(text),
        lock: |context: Ctx<'js>, path: String, is_exclusive: bool| {
            let lock = locks::try_lock(&path, locks::Range { start: 0, length: 0 }, is_exclusive);
            let lock = or_throw(&context, lock.map_err(io::Error::other))?;
            Result::Ok(lock.map(|lock| LOCKS.with_borrow_mut(|all| all.add(lock))))
        },
        unlock: |number: u32| LOCKS.with_borrow_mut(|all| all.remove(number)),
    }
    add_open_files(host)
}

fn add_open_files<'js>(host: &Object<'js>) -> Result<()> {
    offer! {
        host,
        open: |context: Ctx<'js>, path: String, flags: String| {
            let file = on_path(&context, &path, |path| open(path, &flags))?;
            Result::Ok(FILES.with_borrow_mut(|all| all.add(file)))
        },
        readFd: |context: Ctx<'js>, fd: u32, length: u64, position: Option<u64>| {
            let mut bytes = Vec::new();
            on_file(&context, fd, position, |file| file.take(length).read_to_end(&mut bytes))?;
            Bytes::new(context, bytes)
        },
        writeFd: |context: Ctx<'js>, fd: u32, bytes: Bytes<'js>, position: Option<u64>| {
            on_file(&context, fd, position, |mut file| file.write_all(&copy(&bytes)))
        },
        statFd: |context: Ctx<'js>, fd: u32| {
            describe(&context, &on_file(&context, fd, None, File::metadata)?)
        },
        truncateFd: |context: Ctx<'js>, fd: u32, length: u64| {
            on_file(&context, fd, None, |file| file.set_len(length))
        },
        closeFd: |context: Ctx<'js>, fd: u32| {
            on_file(&context, fd, None, |_| Ok(()))?;
            Result::Ok(FILES.with_borrow_mut(|all| all.remove(fd)))
        },
    }
    Ok(())
}

fn or_throw<T>(context: &Ctx, result: io::Result<T>) -> Result<T> {
    result.or_else(|error| {
        let words = error.to_string();
        let words = words.split(" (os error").next().unwrap_or_default();
        let by_number = CODES
            .iter()
            .find(|(number, _)| error.raw_os_error() == Some(*number));
        let by_words = WORDS.iter().find(|(known, _)| words.contains(known));
        let code = by_number
            .map(|(_, code)| *code)
            .or(by_words.map(|(_, code)| *code));
        let exception = Exception::from_message(context.clone(), words)?;
        exception.set("code", code.unwrap_or("EIO"))?;
        Err(exception.throw())
    })
}

fn in_workspace(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PWD").unwrap_or_default()).join(path)
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into()
}

fn on_path<T>(context: &Ctx, path: &str, work: impl FnOnce(PathBuf) -> io::Result<T>) -> Result<T> {
    or_throw(context, work(in_workspace(path)))
}

/// With a `position`, the file's own stays as it is.
fn on_file<T>(
    context: &Ctx,
    fd: u32,
    position: Option<u64>,
    work: impl FnOnce(&File) -> io::Result<T>,
) -> Result<T> {
    let attempt = || {
        let file = FILES.with_borrow(|all| all.get(fd));
        let file = file.ok_or(io::Error::from_raw_os_error(BAD_DESCRIPTOR))?;
        let mut file = &*file;
        let Some(position) = position else {
            return work(file);
        };
        let own = file.stream_position()?;
        file.seek(SeekFrom::Start(position))?;
        let result = work(file);
        file.seek(SeekFrom::Start(own))?;
        result
    };
    or_throw(context, attempt())
}

fn read(path: PathBuf) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_dir() {
        return Err(io::Error::from_raw_os_error(IS_FOLDER));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn open(path: PathBuf, flags: &str) -> io::Result<File> {
    let has = |flag| flags.contains(flag);
    File::options()
        .read(has('r') || has('+'))
        .write(has('w') || has('+'))
        .append(has('a'))
        .truncate(has('w'))
        .create(!has('r'))
        .create_new(has('x'))
        .open(path)
}

fn list(path: PathBuf) -> io::Result<Vec<List<(String, &'static str)>>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        names.push(List((
            text(entry.file_name().into()),
            kind(entry.file_type()?),
        )));
    }
    Ok(names)
}

fn kind(kind: FileType) -> &'static str {
    match kind {
        _ if kind.is_file() => "file",
        _ if kind.is_dir() => "directory",
        _ if kind.is_symlink() => "symlink",
        _ => "other",
    }
}

fn describe<'js>(context: &Ctx<'js>, metadata: &Metadata) -> Result<Object<'js>> {
    let milliseconds = |time: io::Result<SystemTime>| {
        let since = time
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.unwrap_or_default().as_secs_f64() * 1000.0
    };
    let described = Object::new(context.clone())?;
    described.set("kind", kind(metadata.file_type()))?;
    described.set("size", metadata.len() as f64)?;
    described.set("mtimeMs", milliseconds(metadata.modified()))?;
    described.set("atimeMs", milliseconds(metadata.accessed()))?;
    Ok(described)
}
