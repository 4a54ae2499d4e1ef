//! Why the ranks of a job could not agree.

/// The most ranks that a job may have.
pub const MAX_RANKS: u32 = 1 << 20;

/// Why a job could not start. Every rank gets the same one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AgreementError {
    /// These ranks run one program, and each came from another of its libraries.
    #[error(
        "ranks {0} and {1} run the same program, but called Job::init from different libraries, \
         which would get each other's messages; have each library call Job::join with a name of its own"
    )]
    Crossed(u32, u32),
    /// The rank and size are not those of a job that bml can run.
    #[error("cannot be rank {rank} of {size}: a job has 1 to {MAX_RANKS} ranks, numbered from 0")]
    Size {
        /// The rank that was asked for.
        rank: u32,
        /// The size that was asked for.
        size: u32,
    },
    /// Some ranks could not open their endpoints.
    #[error("{causes}")]
    Refused {
        /// A line for each cause, with its ranks.
        causes: String,
        /// Some rank was given a parameter that is not valid.
        bad_parameter: bool,
    },
    /// Some pairs of ranks have no transport in common.
    #[error(
        "no transport joins {pairs} of the job's pairs of ranks, so they are unreachable:{causes}\n\
         mend the cause, or allow another transport with the `btl` parameter"
    )]
    Unreachable {
        /// How many pairs.
        pairs: u64,
        /// The first few pairs, with their causes.
        causes: String,
    },
    /// A rank runs a release whose start-up exchange differs.
    #[error(
        "rank {rank} speaks version {theirs} of the start-up exchange and this bml speaks \
         version {ours}; run one release everywhere"
    )]
    Version {
        /// The first such rank.
        rank: u32,
        /// Its version.
        theirs: u8,
        /// The version of this release.
        ours: u8,
    },
    /// The all-gather did not return one part for each rank.
    #[error("the all-gather returned {parts} parts for {size} ranks; it must return one for each")]
    Count {
        /// How many it returned.
        parts: usize,
        /// How many ranks the job has.
        size: u32,
    },
    /// A rank's part of an all-gather cannot be read.
    #[error(
        "cannot use rank {rank}'s part of the start-up exchange: {problem}; \
         the all-gather must return each rank's bytes unchanged, in rank order"
    )]
    Garbled {
        /// Whose part it is.
        rank: u32,
        /// What is wrong with it.
        problem: String,
    },
    /// The ranks drew different conclusions.
    #[error(
        "the ranks derived different routes; they run different releases of bml, \
         or the all-gather gave them different bytes"
    )]
    Diverged,
}
