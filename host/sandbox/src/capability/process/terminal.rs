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
    let host_end = open("/dev/ptmx", flags | OFlags::NONBLOCK, Mode::empty())?;
    grantpt(&host_end)?;
    unlockpt(&host_end)?;
    let command_end = open(ptsname(&host_end, Vec::new())?, flags, Mode::empty())?;
    // What is typed comes back as part of the output, whose lines end in a bare newline.
    let mut modes = tcgetattr(&command_end)?;
    modes.output_modes -= OutputModes::ONLCR;
    tcsetattr(&command_end, OptionalActions::Now, &modes)?;
    Ok((host_end.into(), command_end))
}
