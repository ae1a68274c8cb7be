//! The AIE2P core's instruction table, assembler, disassembler and hazard checker.
