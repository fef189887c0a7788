//! The `stretchplane` binary.

// A replica's memory is mostly small strings that one thread makes and another frees. glibc keeps
// such memory in the arena that it came from, so a replica would stay as large as its last peak.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    stretchplane::main()
}
