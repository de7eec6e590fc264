//! What librdkafka and the spill ask of the process around them.

/// Ends the process without C's exit handlers, which would pull OpenSSL from under librdkafka's threads.
pub fn exit(code: u8) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Keeps fetch buffers on the heap. By default glibc maps each afresh or trims it away, and every page faults again.
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `main` calls this before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
        // Each arena keeps that much, and threads that decode would each get their own.
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// A write past `ulimit -f` then fails as it would on a full disk, in place of ending the process.
pub fn ignore_file_size_signal() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Has the Kerberos library get its own tickets from this keytab. It takes that from variables alone.
pub fn use_keytab(keytab: &std::path::Path) {
    // SAFETY: the command line calls this before any other thread exists.
    unsafe {
        std::env::set_var("KRB5_CLIENT_KTNAME", keytab);
        // The default cache is a file, which needs a writable /tmp and may hold another principal's tickets.
        std::env::set_var("KRB5CCNAME", "MEMORY:outrigger");
    }
}
