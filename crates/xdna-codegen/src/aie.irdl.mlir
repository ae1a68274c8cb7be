// The `aie` dialect: what a core can do that MLIR's own dialects cannot say. docs/contributing/kernels.md gives the meanings.
// IRDL checks counts, kinds and required attributes; instruction selection checks widths and optional attributes.
irdl.dialect @aie {
  // Views the core's address space from a byte address.
  irdl.operation @buffer {
    %address = irdl.any
    %result = irdl.base "!builtin.memref"
    irdl.operands(address: %address)
    irdl.results(result: %result)
  }
  // Waits for a lock.
  irdl.operation @acquire {
    %lock = irdl.any
    %value = irdl.any
    irdl.operands(lock: %lock, value: %value)
  }
  // Adds to a lock.
  irdl.operation @release {
    %lock = irdl.any
    %value = irdl.any
    irdl.operands(lock: %lock, value: %value)
  }
  // Raises a trace event.
  irdl.operation @event {
    %id = irdl.base "#builtin.integer"
    irdl.attributes {"id" = %id}
  }
  // Stops the core.
  irdl.operation @done {
  }
  // Counts leading zeros.
  irdl.operation @clz {
    %a = irdl.any
    %result = irdl.any
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // The same value, in another register.
  irdl.operation @copy {
    %value = irdl.any
    irdl.operands(a: %value)
    irdl.results(result: %value)
  }
  // Joins equal parts, lowest first.
  irdl.operation @concat {
    %parts = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(parts: variadic %parts)
    irdl.results(result: %result)
  }
  // Takes one of several equal parts.
  irdl.operation @part {
    %whole = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    %index = irdl.base "#builtin.integer"
    irdl.operands(whole: %whole)
    irdl.results(result: %result)
    irdl.attributes {"index" = %index}
  }
  // Makes 128 bits the low half of 256, whose other half is undefined.
  irdl.operation @grow {
    %low = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(low: %low)
    irdl.results(result: %result)
  }
  // Repeats one group of bits.
  irdl.operation @broadcast_lane {
    %a = irdl.base "!builtin.vector"
    %lane = irdl.any
    %result = irdl.base "!builtin.vector"
    %bits = irdl.base "#builtin.integer"
    irdl.operands(a: %a, lane: %lane)
    irdl.results(result: %result)
    irdl.attributes {"bits" = %bits}
  }
  // The lesser BF16 lanes.
  irdl.operation @min {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b)
    irdl.results(result: %result)
  }
  // The greater BF16 lanes.
  irdl.operation @max {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b)
    irdl.results(result: %result)
  }
  // The magnitude of signed lanes.
  irdl.operation @abs {
    %a = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // Negates lanes.
  irdl.operation @neg {
    %a = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // Inverts every bit.
  irdl.operation @not {
    %a = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // max(a - b, 0).
  irdl.operation @max_diff {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b)
    irdl.results(result: %result)
  }
  // Permutes two vectors.
  irdl.operation @shuffle {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // Takes 64 consecutive bytes of two vectors.
  irdl.operation @shift {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %bytes = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, bytes: %bytes)
    irdl.results(result: %result)
  }
  // a * b.
  irdl.operation @mul {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // -(a * b).
  irdl.operation @negmul {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // acc + a * b.
  irdl.operation @mac {
    %acc = irdl.base "!builtin.vector"
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc, a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // acc - a * b.
  irdl.operation @msc {
    %acc = irdl.base "!builtin.vector"
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc, a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // acc + second + a * b.
  irdl.operation @addmac {
    %acc = irdl.base "!builtin.vector"
    %second = irdl.base "!builtin.vector"
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc, second: %second, a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // acc + second - a * b.
  irdl.operation @addmsc {
    %acc = irdl.base "!builtin.vector"
    %second = irdl.base "!builtin.vector"
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc, second: %second, a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // Adds accumulators.
  irdl.operation @acc_add {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // Subtracts accumulators.
  irdl.operation @acc_sub {
    %a = irdl.base "!builtin.vector"
    %b = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, b: %b, mode: %mode)
    irdl.results(result: %result)
  }
  // Negates an accumulator.
  irdl.operation @acc_neg {
    %a = irdl.base "!builtin.vector"
    %mode = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, mode: %mode)
    irdl.results(result: %result)
  }
  // FP32 to BF16.
  irdl.operation @narrow {
    %acc = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc)
    irdl.results(result: %result)
  }
  // Widens lanes into an accumulator and shifts them left.
  irdl.operation @ups {
    %a = irdl.base "!builtin.vector"
    %shift = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, shift: %shift)
    irdl.results(result: %result)
  }
  // Shifts an accumulator right, rounds and narrows.
  irdl.operation @srs {
    %acc = irdl.base "!builtin.vector"
    %shift = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc, shift: %shift)
    irdl.results(result: %result)
  }
  // Doubles the width of lanes.
  irdl.operation @unpack {
    %a = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // Halves the width of lanes.
  irdl.operation @pack {
    %a = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a)
    irdl.results(result: %result)
  }
  // BF16 to INT32.
  irdl.operation @floor {
    %a = irdl.base "!builtin.vector"
    %shift = irdl.any
    %result = irdl.base "!builtin.vector"
    irdl.operands(a: %a, shift: %shift)
    irdl.results(result: %result)
  }
  // FP32 to block floating point.
  irdl.operation @to_bfp {
    %acc = irdl.base "!builtin.vector"
    %result = irdl.base "!builtin.vector"
    irdl.operands(acc: %acc)
    irdl.results(result: %result)
  }
  // Empties a load FIFO, and points it at a buffer.
  irdl.operation @start_pops {
    %buffer = irdl.base "!builtin.memref"
    %fifo = irdl.base "#builtin.integer"
    irdl.operands(buffer: %buffer)
    irdl.attributes {"fifo" = %fifo}
  }
  // Loads a line into it.
  irdl.operation @fill {
    %buffer = irdl.base "!builtin.memref"
    %fifo = irdl.base "#builtin.integer"
    irdl.operands(buffer: %buffer)
    irdl.attributes {"fifo" = %fifo}
  }
  // Takes its next vector or BFP16 operand.
  irdl.operation @pop {
    %buffer = irdl.base "!builtin.memref"
    %result = irdl.base "!builtin.vector"
    %fifo = irdl.base "#builtin.integer"
    irdl.operands(buffer: %buffer)
    irdl.results(result: %result)
    irdl.attributes {"fifo" = %fifo}
  }
  // Empties the store FIFO, and points it at a buffer.
  irdl.operation @start_pushes {
    %buffer = irdl.base "!builtin.memref"
    irdl.operands(buffer: %buffer)
  }
  // Stores FP32 lanes through it, as a BFP16 operand.
  irdl.operation @push {
    %acc = irdl.base "!builtin.vector"
    %buffer = irdl.base "!builtin.memref"
    irdl.operands(acc: %acc, buffer: %buffer)
  }
  // Stores what it still holds.
  irdl.operation @flush {
    %buffer = irdl.base "!builtin.memref"
    irdl.operands(buffer: %buffer)
  }
}
