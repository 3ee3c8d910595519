//! A pseudo-terminal as a command's input. With a pipe, programs such as `rg` would read that in
//! place of files.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcsetattr};

/// The host's end, which never blocks, and the command's.
pub(super) fn open_terminal() -> io::Result<(File, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let own = open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
    grantpt(&own)?;
    unlockpt(&own)?;
    let far = open(ptsname(&own, Vec::new())?, flags, Mode::empty())?;
    // What is typed comes back as part of the output, whose lines end in a bare newline.
    let mut modes = tcgetattr(&far)?;
    modes.output_modes -= OutputModes::ONLCR;
    tcsetattr(&far, OptionalActions::Now, &modes)?;
    Ok((own.into(), far))
}
