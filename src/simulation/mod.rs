//! Seeded simulations of the real decision-making code, under a fake clock.

mod consensus;
mod dice;
mod planner;
mod primary;
mod seeds;

// A simulation spends much of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
