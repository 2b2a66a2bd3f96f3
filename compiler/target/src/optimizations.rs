//! The optimisations that can be switched off one by one, to test each and to find which one causes a fault.

bitflags::bitflags! {
    /// No optimisation is needed for a right result. Those that regroup a sum or contract a multiply change its rounding.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Optimizations: u32 {
        /// Algebraic simplification, constant folding and CSE. The other graph passes need it.
        const SIMPLIFICATION = 1 << 0;
        const LOOP_INVARIANT_CODE_MOTION = 1 << 1;
        /// Computes what does not depend on a loop's state for all iterations at once, before the loop.
        const PROLOGUE_BATCHING = 1 << 2;
        /// Computes a total that a loop only accumulates for all iterations at once, after the loop.
        const EPILOGUE_BATCHING = 1 << 3;
        const FMA_CONTRACTION = 1 << 4;
        /// Transposes, swaps and splits the operands of a dot to suit the library's matmul.
        const DOT_LAYOUT = 1 << 5;
        const SCATTER_PRIVATIZATION = 1 << 6;
        /// Computes a producer inside the kernels of its consumers.
        const PRODUCER_FUSION = 1 << 7;
        /// Gives ops with one iteration space and a common array one kernel.
        const SIBLING_FUSION = 1 << 8;
        /// Lets an update or a loop overwrite an operand that is dead afterwards.
        const IN_PLACE_UPDATES = 1 << 9;
        /// Passes a dynamic slice to a library as an address, without a copy.
        const SLICE_VIEWS = 1 << 10;
        /// Calls library kernels for the matmuls, convolutions, transposes and scans that they are faster at.
        const LIBRARY_KERNELS = 1 << 11;
        /// Packs a constant or loop-invariant operand once.
        const OPERAND_PREPACKING = 1 << 12;
        const TILED_FUSION = 1 << 13;
        const BATCH_PARALLEL_LOOPS = 1 << 14;
        /// Gives consecutive small steps one function.
        const SEQUENCE_FUSION = 1 << 15;
        /// Gives a whole loop of small steps one function.
        const LOOP_FUSION = 1 << 16;
        /// Runs independent steps that each leave threads idle at the same time.
        const CONCURRENT_STEPS = 1 << 24;
        /// Chooses the order of the axes of connected arrays together, so that transposes cancel.
        const LAYOUT_ASSIGNMENT = 1 << 17;
        /// Divides a dot into blocks, so that a decoded operand or a result that is reduced is never stored whole.
        const DOT_BLOCKING = 1 << 18;
        /// Carries a value that the previous iteration of a loop has computed.
        const PREDICTIVE_COMMONING = 1 << 25;
    }
}
