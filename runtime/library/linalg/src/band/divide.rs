//! The recursion of divide and conquer: Cuppen's for a tridiagonal matrix, and Gu and Eisenstat's for a bidiagonal one.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faer::MatMut;
use faer::reborrow::ReborrowMut;
use ferro_system::pool;

use super::{implicit_qr, merge};
use crate::NoConvergence;
use crate::scalar::Real;

/// The minimum order of a subproblem that is a task of its own.
const MIN_TASK_ORDER: usize = 2 * implicit_qr::MAX_ORDER;

/// A diagonal block of a matrix whose elements are at most about 1. A bidiagonal block may have one more column than
/// rows, and then the last column of `right` becomes its null vector.
pub struct Subproblem<'a, R> {
    /// The diagonal, which is replaced by the values.
    pub values: &'a mut [f64],
    pub off_diagonal: &'a [f64],
    /// What the splits of a tridiagonal matrix subtract from the first and the last element of the diagonal.
    pub corner_offsets: [f64; 2],
    /// Absent for a tridiagonal matrix. Like `right`, it is initially zero.
    pub left: Option<MatMut<'a, R>>,
    pub right: MatMut<'a, R>,
}

pub fn solve<R: Real>(mut problem: Subproblem<'_, R>) -> Result<(), NoConvergence> {
    // Subtrees at this depth run on one thread each. The merges above them use the whole pool.
    let depth = pool::get_thread_count().next_power_of_two().min(problem.values.len() / MIN_TASK_ORDER).max(1).ilog2();
    if depth == 0 {
        return problem.solve_serially();
    }
    let (mut tasks, failed) = (Vec::new(), AtomicBool::new(false));
    problem.reborrow().collect_subtrees(depth, &mut tasks);
    pool::parallel_for(tasks.len(), &|index| {
        let result = tasks[index].lock().expect("each task is locked once").solve_serially();
        failed.fetch_or(result.is_err(), Relaxed);
    });
    if failed.into_inner() {
        return Err(NoConvergence);
    }
    problem.merge_subtrees(depth);
    Ok(())
}

impl<'a, R: Real> Subproblem<'a, R> {
    /// The number of rows of `right` that belong to the first half. Of a bidiagonal matrix, the last of these rows is in
    /// neither half.
    pub fn get_split_index(&self) -> usize {
        self.values.len() / 2 + usize::from(self.left.is_some())
    }

    fn reborrow(&mut self) -> Subproblem<'_, R> {
        Subproblem { values: self.values, left: self.left.rb_mut(), right: self.right.rb_mut(), ..*self }
    }

    fn split(self) -> [Self; 2] {
        let (index, first_order) = (self.get_split_index(), self.values.len() / 2);
        let offset = if self.left.is_some() { 0.0 } else { self.off_diagonal[index - 1].abs() };
        let (first_values, second_values) = self.values.split_at_mut(index);
        let (first_right, _, _, second_right) = self.right.split_at_mut(index, index);
        let lefts = self.left.map(|left| left.split_at_mut(index, index));
        let (first_left, second_left) =
            lefts.map(|(first, _, _, second)| (first.get_mut(..first_order, ..first_order), second)).unzip();
        [
            Self {
                values: &mut first_values[..first_order],
                off_diagonal: &self.off_diagonal[..index - 1],
                corner_offsets: [self.corner_offsets[0], offset],
                left: first_left,
                right: first_right,
            },
            Self {
                values: second_values,
                off_diagonal: &self.off_diagonal[index..],
                corner_offsets: [offset, self.corner_offsets[1]],
                left: second_left,
                right: second_right,
            },
        ]
    }

    fn solve_serially(&mut self) -> Result<(), NoConvergence> {
        if self.right.ncols() <= implicit_qr::MAX_ORDER {
            return implicit_qr::solve(self);
        }
        self.reborrow().split().iter_mut().try_for_each(Subproblem::solve_serially)?;
        merge::merge_halves(self);
        Ok(())
    }

    fn collect_subtrees(self, depth: u32, tasks: &mut Vec<Mutex<Self>>) {
        if depth == 0 {
            return tasks.push(Mutex::new(self));
        }
        self.split().into_iter().for_each(|half| half.collect_subtrees(depth - 1, tasks));
    }

    fn merge_subtrees(&mut self, depth: u32) {
        if depth > 0 {
            self.reborrow().split().iter_mut().for_each(|half| half.merge_subtrees(depth - 1));
            merge::merge_halves(self);
        }
    }
}
