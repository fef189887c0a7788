//! The arithmetic of majorities, for engines and for the operators alike.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    voters: usize,
}

impl Quorum {
    pub fn of(voters: usize) -> Self {
        Self { voters }
    }

    pub fn voters(self) -> usize {
        self.voters
    }

    pub fn with_more(self, voters: usize) -> Self {
        Self::of(self.voters + voters)
    }

    pub fn with_fewer(self, voters: usize) -> Self {
        Self::of(self.voters.saturating_sub(voters))
    }

    /// How many more of the `working` voters could stop. `None` if they are too few already.
    pub fn margin(self, working: usize) -> Option<usize> {
        working.checked_sub(self.voters / 2 + 1)
    }

    pub fn holds_with(self, working: usize) -> bool {
        self.margin(working).is_some()
    }

    /// A majority of one is one, and of two is two, so there every restart is an outage.
    pub fn needs_everyone(self) -> bool {
        self.voters <= 2
    }

    /// Whether a voter may be restarted while so many `others` work. An engine that needs everyone
    /// could never be upgraded, so there it is enough that all the others work.
    pub fn allows_a_restart(self, others: usize) -> bool {
        self.holds_with(others) || others + 1 >= self.voters
    }
}
