//! The process table on macOS, from libproc.
#![allow(unsafe_code)]

use std::{ffi::c_int, io, mem, ptr};

use super::{Key, Row};

pub(super) const DESCRIPTORS: &str = "/dev/fd";

pub(super) fn pids() -> io::Result<Vec<u32>> {
    let mut pids = vec![0_u32; 4096];
    loop {
        // SAFETY: the buffer has the stated size, and a pid is 32 bits wide.
        let count = unsafe {
            libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int)
        };
        match usize::try_from(count) {
            Ok(0) | Err(_) => return Err(io::Error::last_os_error()),
            Ok(count) if count < pids.len() => return Ok(pids[..count].to_vec()),
            Ok(count) => pids.resize(count * 2, 0),
        }
    }
}

pub(super) fn children(_: u32) -> io::Result<Vec<u32>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn row(pid: u32) -> io::Result<Option<Row>> {
    const SIZE: c_int = size_of::<libc::proc_bsdinfo>() as c_int;
    const INCLUDE_ZOMBIES: u64 = 1;
    let raw = pid.cast_signed();
    // SAFETY: the struct holds only integers, for which zero is valid.
    let mut info: libc::proc_bsdinfo = unsafe { mem::zeroed() };
    // SAFETY: the buffer is the struct that this flavour fills, and has the stated size.
    if unsafe {
        libc::proc_pidinfo(
            raw,
            libc::PROC_PIDTBSDINFO,
            INCLUDE_ZOMBIES,
            (&raw mut info).cast(),
            SIZE,
        )
    } != SIZE
    {
        let error = io::Error::last_os_error();
        return if error.raw_os_error() == Some(libc::ESRCH) { Ok(None) } else { Err(error) };
    }
    let name: Vec<u8> =
        info.pbi_comm.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
    Ok(Some(Row {
        key: Key { pid, start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec },
        parent: info.pbi_ppid,
        group: info.pbi_pgid,
        // SAFETY: `getsid` takes a number and touches no memory.
        session: unsafe { libc::getsid(raw) }.try_into().unwrap_or(0),
        alive: info.pbi_status != libc::SZOMB,
        name: String::from_utf8_lossy(&name).into_owned(),
    }))
}

pub(crate) fn boot_id() -> io::Result<String> {
    let mut id = [0_u8; 64];
    let mut len = id.len();
    let name = c"kern.bootsessionuuid";
    // SAFETY: the name is a C string, the buffer has the stated size, and nothing is set.
    if unsafe {
        libc::sysctlbyname(name.as_ptr(), id.as_mut_ptr().cast(), &mut len, ptr::null_mut(), 0)
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    Ok(String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned())
}

pub(crate) fn pid_namespace() -> io::Result<String> {
    Ok(String::new())
}

pub(crate) fn machine_id() -> Option<Vec<u8>> {
    let mut id = [0_u8; 16];
    let wait = libc::timespec { tv_sec: 5, tv_nsec: 0 };
    // SAFETY: the buffer has the 16 bytes of a UUID.
    (unsafe { libc::gethostuuid(id.as_mut_ptr(), &wait) } == 0).then(|| id.to_vec())
}
