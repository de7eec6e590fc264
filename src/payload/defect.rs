//! Why a message cannot be delivered.

/// Why a message is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Rejected,
    AttemptsExhausted,
    Undecodable,
    Incomplete,
    Orphan,
    TooLarge,
    Skipped,
}

impl Reason {
    pub const ALL: [Self; 7] = [
        Self::Rejected,
        Self::AttemptsExhausted,
        Self::Undecodable,
        Self::Incomplete,
        Self::Orphan,
        Self::TooLarge,
        Self::Skipped,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::AttemptsExhausted => "attempts_exhausted",
            Self::Undecodable => "undecodable",
            Self::Incomplete => "incomplete",
            Self::Orphan => "orphan",
            Self::TooLarge => "too_large",
            Self::Skipped => "skipped",
        }
    }
}

/// What keeps a message from ever reaching the app. The detail never quotes the payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {detail}", reason.name())]
pub struct Defect {
    pub reason: Reason,
    pub detail: String,
}

impl Defect {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn undecodable(detail: impl Into<String>) -> Self {
        Self::new(Reason::Undecodable, detail)
    }

    pub fn skipped() -> Self {
        Self::new(Reason::Skipped, "skipped by an operator")
    }

    pub fn too_large(max_size: u64) -> Self {
        Self::new(Reason::TooLarge, format!("larger than payload.max_size ({max_size} bytes)"))
    }
}
