//! Analyses and transformations that combine whole steps, for every target.
//!
//! This module decides what is legal. Each target decides what is profitable, and runs the result in its own way:
//!
//! | Here | On a CPU | On a GPU |
//! | --- | --- | --- |
//! | [`RowGroup`] | all steps run on one cache-sized tile at a time | one launch, with a thread block per row range |
//! | [`LoopPartition`] | a thread runs all iterations for a range of rows | a thread block does so |
//! | [`Sequence`] | one function, with small arrays in registers | one kernel, with small arrays in shared memory |

mod concurrency;
mod loop_partition;
mod row_group;
mod rows;
mod sequence;
mod uses;

pub use concurrency::{StepConcurrency, group_concurrent_steps};
pub use loop_partition::LoopPartition;
pub use row_group::RowGroup;
pub use rows::{Partitioning, RowPartitioning, count_partitions};
pub use sequence::{
    BufferPlacement, PromotionCandidate, Sequence, SequenceBuilder, SequenceCost, SequenceTarget, Statement,
    visit_statements,
};
pub use uses::BufferUses;
