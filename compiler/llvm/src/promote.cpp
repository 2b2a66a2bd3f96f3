// The C API reaches these three passes only through a registry of all passes, which would double the code that is linked.

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Pass.h>
#include <llvm/Transforms/Scalar.h>

extern "C" void ferro_promote_locals(LLVMModuleRef reference) {
    llvm::Module &module = *llvm::unwrap(reference);
    // LLVM 22's SROA has a fast path for a local that is only written in vector pieces and then read whole, which can
    // use a piece before it is computed. Any other use of the local, such as this marker, rules the fast path out.
    for (llvm::Instruction &instruction : module.getFunction("kernel")->getEntryBlock()) {
        if (llvm::isa<llvm::AllocaInst>(instruction)) {
            llvm::IRBuilder<>(instruction.getNextNode()).CreateLifetimeStart(&instruction);
        }
    }
    llvm::legacy::PassManager passes;
    passes.add(llvm::createSROAPass());
    passes.add(llvm::createEarlyCSEPass(/*UseMemorySSA=*/true));
    passes.add(llvm::createDeadStoreEliminationPass());
    passes.run(module);
}
