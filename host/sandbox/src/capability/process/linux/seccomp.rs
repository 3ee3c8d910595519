//! System calls that would lead around the confinement.

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::Result;
use libc::c_long;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    Bubblewrap,
    Landlock,
}

/// The user's kernel keyring, and a second way to make any call.
const ALWAYS: [c_long; 4] = [
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_io_uring_setup,
];
/// Without namespaces, these reach the host's services and shared memory. Early Landlock misses the
/// last two.
const WITHOUT_NAMESPACES: [c_long; 12] = [
    libc::SYS_socket,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_truncate,
    libc::SYS_openat2,
];
/// On x86-64, each call has a second number with this bit set.
const X32: c_long = 0x4000_0000;

/// Binds the calling thread and its children.
pub(super) fn apply(tier: Tier) -> Result<()> {
    let when = |argument, mask, value| when(argument, mask, value).map(|rule| vec![rule]);
    let mut refused: BTreeMap<_, _> = ALWAYS.map(|call| (call, Vec::new())).into();
    // A virtual machine's sockets to its host ignore network namespaces.
    refused.insert(libc::SYS_socket, when(0, -1, libc::AF_VSOCK)?);
    if tier == Tier::Landlock {
        refused.extend(WITHOUT_NAMESPACES.map(|call| (call, Vec::new())));
        // A datagram pair can still send to any address. The mask takes in SOCK_RAW, which means
        // the same here.
        refused.insert(libc::SYS_socketpair, when(1, 0xe, libc::SOCK_DGRAM)?);
        let truncates_read_only = |argument| {
            when(
                argument,
                libc::O_ACCMODE | libc::O_TRUNC,
                libc::O_RDONLY | libc::O_TRUNC,
            )
        };
        refused.insert(libc::SYS_openat, truncates_read_only(2)?);
        #[cfg(target_arch = "x86_64")]
        refused.insert(libc::SYS_open, truncates_read_only(1)?);
    }
    add_x32_numbers(&mut refused);
    // Programs expect a call to be missing, and fall back. A refusal would surprise them.
    let (missing, refused) = refused
        .into_iter()
        .partition(|(call, _)| [libc::SYS_openat2, libc::SYS_io_uring_setup].contains(call));
    for (calls, errno) in [(missing, libc::ENOSYS), (refused, libc::EPERM)] {
        let action = SeccompAction::Errno(errno.cast_unsigned());
        let filter = SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            action,
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}

/// Matches each call's x32 number too, whatever its arguments.
fn add_x32_numbers(rules: &mut BTreeMap<c_long, Vec<SeccompRule>>) {
    let twins: Vec<_> = rules.keys().map(|call| (call | X32, Vec::new())).collect();
    rules.extend(twins);
}

fn when(argument: u8, mask: i32, value: i32) -> Result<SeccompRule> {
    let operation = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
    let condition =
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value as u64)?;
    Ok(SeccompRule::new(vec![condition])?)
}

/// Binds the calling thread and its children.
pub(super) fn drop_capabilities() -> std::io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?)
}

pub(super) struct Listener {
    pub calls: OwnedFd,
    /// Whether a call that is being answered waits through a signal, as it does from Linux 5.19.
    pub is_uninterrupted: bool,
}

/// Has these calls of this thread and its children wait for an answer.
/// Those of `flagged` wait only if the argument in that place has any of `flags`. A write
/// waits only if it is to `descriptor`.
pub(super) fn intercept(
    calls: &[c_long],
    flagged: &[(c_long, u8)],
    flags: &[i32],
    descriptor: Option<i32>,
) -> Result<Listener> {
    let mut rules: BTreeMap<_, _> = calls.iter().map(|call| (*call, Vec::new())).collect();
    for (call, argument) in flagged {
        rules.insert(
            *call,
            flags
                .iter()
                .map(|flag| when(*argument, *flag, *flag))
                .collect::<Result<_>>()?,
        );
    }
    add_x32_numbers(&mut rules);
    if let Some(descriptor) = descriptor {
        rules.insert(libc::SYS_write, vec![when(0, -1, descriptor)?]);
    }
    rustix::thread::set_no_new_privs(true)?;
    let arch = std::env::consts::ARCH.try_into()?;
    let mut program = BpfProgram::try_from(SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Trace(0),
        arch,
    )?)?;
    // The compiler does not know this action, so another stands in for it until here.
    for instruction in program
        .iter_mut()
        .filter(|instruction| instruction.k == libc::SECCOMP_RET_TRACE)
    {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog {
        len: program.len().try_into()?,
        filter: program.as_mut_ptr().cast(),
    };
    for more in [libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0] {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | more;
        // SAFETY: `program` points to its instructions, which have the kernel's layout and outlive
        // the call.
        let descriptor = unsafe {
            libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &program,
            )
        };
        if descriptor >= 0 {
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            let calls = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
            return Ok(Listener {
                calls,
                is_uninterrupted: more != 0,
            });
        }
    }
    Err(std::io::Error::last_os_error().into())
}
